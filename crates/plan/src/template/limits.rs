//! The bounds on a rendering. The library's fuel pays for its instructions, its filters and the bytes that they make.
//! What it does not see coming is paid for here.

use minijinja::value::ValueKind;
use minijinja::{Environment, Error, ErrorKind, State, Value};

use crate::BoundedText;
use crate::text::MAX_TEXT_BYTES;

/// One pays for an instruction, or for [`BYTES_PER_FUEL`] of text.
const FUEL: u64 = 10_000_000;
const BYTES_PER_FUEL: usize = 64;
/// Twice what a value may have, which leaves room for those that a template builds around it.
const MAX_DEPTH: usize = 128;

/// An environment in which every rendering ends.
pub fn bounded_environment() -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_fuel(Some(FUEL));
    environment.add_filter("trim", |state: &mut State, value: &Value, characters: Option<&str>| {
        let text = minijinja::value::StringInput::new(state, value)?;
        spend(state, text.as_str().len().saturating_mul(characters.map_or(0, str::len)))?;
        Ok::<_, Error>(minijinja::filters::trim(text, characters.map(Into::into)))
    });
    environment
}

/// Gives texts, lists and maps the methods that they have in Python.
pub fn with_python_methods(environment: &mut Environment) {
    environment.set_unknown_method_callback(|state, value, method, arguments| {
        spend(state, method_cost(value, method, arguments)?)?;
        minijinja_contrib::pycompat::unknown_method_callback(state, value, method, arguments)
    });
}

pub fn render_bounded(template: &minijinja::Template, context: Value) -> Result<String, Error> {
    let mut output = BoundedText::default();
    let rendered = template.render_captured_to(context, &mut output).map(drop);
    let text = output.finish().ok_or_else(too_large)?;
    rendered.map(|()| text)
}

/// In bytes, besides one pass over a text whose method it is.
fn method_cost(value: &Value, method: &str, arguments: &[Value]) -> Result<usize, Error> {
    let given = || arguments.iter().map(printed_size).sum::<Result<usize, Error>>();
    let text = value.as_str().unwrap_or_default();
    Ok(match method {
        "strip" | "lstrip" | "rstrip" => text.len().saturating_mul(given()?),
        "format" => text.matches('{').count().saturating_mul(given()?).saturating_add(widths(text)),
        "count" => printed_size(value)?.saturating_mul(BYTES_PER_FUEL / 4),
        "join" | "startswith" | "endswith" => given()?.saturating_mul(BYTES_PER_FUEL / 4),
        _ => 0,
    })
}

/// The sum of the numbers between braces, each of which may ask for so much padding.
fn widths(format: &str) -> usize {
    let fields = format.split('{').skip(1).filter_map(|rest| rest.split('}').next());
    let numbers = fields.flat_map(|field| field.split(|character: char| !character.is_ascii_digit()));
    numbers.filter_map(|digits| digits.parse().ok()).fold(0, usize::saturating_add)
}

fn spend(state: &State, bytes: usize) -> Result<(), Error> {
    state.consume_fuel((bytes / BYTES_PER_FUEL) as u64)
}

/// The least that a value takes when it is printed. It may be far more than it takes in memory, where a list can hold
/// the same value many times, or itself.
pub(super) fn printed_size(value: &Value) -> Result<usize, Error> {
    fn add(value: &Value, depth: usize, size: &mut usize) -> Result<(), Error> {
        *size += 2 + value.as_str().map_or(0, str::len);
        if *size > MAX_TEXT_BYTES || depth > MAX_DEPTH {
            return Err(too_large());
        }
        if matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable | ValueKind::Map) {
            for item in value.try_iter()? {
                add(&item, depth + 1, size)?;
                if value.kind() == ValueKind::Map {
                    add(&value.get_item(&item)?, depth + 1, size)?;
                }
            }
        }
        Ok(())
    }
    let mut size = 0;
    add(value, 0, &mut size)?;
    Ok(size)
}

fn too_large() -> Error {
    Error::new(ErrorKind::InvalidOperation, "the text would be larger than 32 MiB, or nested more than 128 deep")
}
