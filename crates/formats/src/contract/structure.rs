//! Checks a contract's keys and types against its JSON Schema. What is malformed is reported and taken out, so that
//! the rest can still be checked for meaning.

use std::sync::LazyLock;

use jsonschema::error::{TypeKind, ValidationErrorKind as Kind};
use jsonschema::{ValidationError, Validator};
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde::Deserialize;
use serde_json::{Value, json};

use super::syntax::Contract;
use crate::FaultCode;
use crate::fault::suggest;
use crate::report::Report;
use crate::source::At;

const USERS_KEY_PREFIX: &str = "x-";

/// The JSON Schema of a contract, for editors.
pub fn contract_schema() -> Value {
    let allow_users_keys = RecursiveTransform(|schema: &mut schemars::Schema| {
        if schema.get("additionalProperties") == Some(&Value::Bool(false)) {
            schema.insert("patternProperties".to_owned(), json!({format!("^{USERS_KEY_PREFIX}"): true}));
        }
    });
    let generator = SchemaSettings::draft07().with_transform(allow_users_keys).into_generator();
    let mut schema = generator.into_root_schema_for::<Contract>().to_value();
    schema["required"] = json!(["workflow_id", "execution_pattern"]);
    schema
}

static SCHEMA: LazyLock<Value> = LazyLock::new(|| schemars::schema_for!(Contract).to_value());
static VALIDATOR: LazyLock<Validator> =
    LazyLock::new(|| jsonschema::validator_for(&SCHEMA).expect("a derived schema is valid"));

enum Mend {
    Remove(At),
    Respell(At, Value),
}

pub(super) fn read(document: &mut Value, report: &mut Report) -> Option<Contract> {
    if !document.is_object() {
        let remedy = "write a map with at least `workflow_id` and `execution_pattern`";
        report.error(&At::default(), FaultCode::InvalidValue, "the file holds no contract", remedy);
        return None;
    }
    let mut is_first_pass = true;
    loop {
        let refusal = match Contract::deserialize(&*document) {
            Ok(contract) => return Some(contract),
            Err(refusal) => refusal,
        };
        let mut mends = Vec::new();
        // Later passes find only what the removals of the first have caused.
        let mut listener = is_first_pass.then_some(&mut *report);
        VALIDATOR.iter_errors(document).for_each(|error| examine(&error, &mut listener, &mut mends));
        if mends.is_empty() {
            report.error(&At::default(), FaultCode::InvalidValue, refusal.to_string(), "correct the value");
            return None;
        }
        mends.into_iter().for_each(|mend| apply(mend, document, report));
        is_first_pass = false;
    }
}

fn examine(error: &ValidationError, report: &mut Option<&mut Report>, mends: &mut Vec<Mend>) {
    let at = At(error.instance_path().as_str().to_owned());
    let key = at.split_last().map_or(String::new(), |(_, key)| key);
    let mut tell = |at: &At, code, message: String, remedy: String| {
        if let Some(report) = report {
            report.error(at, code, message, remedy);
        }
    };
    let wrong_type = |wanted: Vec<String>| {
        let remedy = match wanted == ["text"] {
            true if at.0 == "/version" => "write MAJOR.MINOR.PATCH, as in 1.0.0",
            true => "put the value in quotes",
            false => "correct the value",
        };
        (format!("`{key}` must be {}", wanted.join(" or ")), remedy.to_owned())
    };
    let (message, remedy) = match error.kind() {
        Kind::AnyOf { context } => {
            // The alternative that was meant is the one that accepts the value's type.
            match context.iter().find(|errors| errors.iter().all(|inner| wanted_types(inner, &at).is_none())) {
                Some(errors) => return errors.iter().for_each(|inner| examine(inner, report, mends)),
                None => wrong_type(wanted_types(error, &at).unwrap_or_default()),
            }
        }
        Kind::AdditionalProperties { unexpected } => {
            let holder = error.schema_path().as_str().trim_end_matches("/additionalProperties");
            let known = SCHEMA.pointer(holder).and_then(|schema| schema["properties"].as_object());
            for key in unexpected {
                if !key.starts_with(USERS_KEY_PREFIX) {
                    let remedy = suggest(key, known.into_iter().flat_map(|known| known.keys()).map(String::as_str));
                    tell(&at.join(key), FaultCode::UnknownKey, format!("unknown key `{key}`"), remedy);
                }
                mends.push(Mend::Remove(at.join(key)));
            }
            return;
        }
        Kind::Required { property } => {
            let key = property.as_str().unwrap_or_default();
            tell(&at, FaultCode::MissingKey, format!("`{key}` is required here"), format!("add `{key}`"));
            return mends.push(Mend::Remove(at));
        }
        Kind::Enum { options } => {
            let given = error.instance().as_str().unwrap_or_default();
            let options = || options.as_array().into_iter().flatten().filter_map(Value::as_str);
            let spelling = given.trim().to_lowercase().replace(['_', ' '], "-");
            if options().any(|option| option == spelling) {
                return mends.push(Mend::Respell(at, spelling.into()));
            }
            (format!("`{key}` cannot be {}", error.instance()), suggest(given, options()))
        }
        _ => match wanted_types(error, &at) {
            Some(wanted) => wrong_type(wanted),
            None => (format!("`{key}`: {error}"), "correct the value".to_owned()),
        },
    };
    tell(&at, FaultCode::InvalidValue, message, remedy);
    mends.push(Mend::Remove(at));
}

/// The types that would do, if the error is that the value at this very place has another.
fn wanted_types(error: &ValidationError, at: &At) -> Option<Vec<String>> {
    if error.instance_path().as_str() != at.0 {
        return None;
    }
    let types = match error.kind() {
        Kind::Type { kind: TypeKind::Single(wanted) } => vec![*wanted],
        Kind::Type { kind: TypeKind::Multiple(wanted) } => wanted.iter().collect(),
        Kind::AnyOf { context } => {
            let each = context.iter().map(|errors| errors.iter().find_map(|inner| wanted_types(inner, at)));
            return each.collect::<Option<Vec<_>>>().map(|each| each.concat());
        }
        _ => return None,
    };
    let in_words = |wanted: &jsonschema::JsonType| match wanted.to_string().as_str() {
        "string" => Some("text"),
        "array" => Some("a list"),
        "object" => Some("a map"),
        "integer" => Some("a whole number"),
        "number" => Some("a number"),
        "boolean" => Some("true or false"),
        _ => None,
    };
    Some(types.iter().filter_map(in_words).map(str::to_owned).collect())
}

fn apply(mend: Mend, document: &mut Value, report: &mut Report) {
    match mend {
        Mend::Respell(at, spelling) => document.pointer_mut(&at.0).into_iter().for_each(|it| *it = spelling.clone()),
        // Taking an item out of a list would shift the places of the others, so the whole list goes.
        Mend::Remove(mut at) => {
            while let Some((parent, key)) = at.split_last() {
                match document.pointer_mut(&parent.0) {
                    Some(Value::Object(fields)) => {
                        fields.shift_remove(&key);
                        return report.set_aside(at);
                    }
                    Some(_) => at = parent,
                    None => return,
                }
            }
        }
    }
}
