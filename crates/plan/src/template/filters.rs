//! The filters that a template may use.

use std::sync::LazyLock;

use minijinja::value::{Kwargs, Rest, ValueOrKwargs};
use minijinja::{Environment, Error, ErrorKind, State, Value};
use regex::Regex;

pub(super) fn add_to(environment: &mut Environment) {
    minijinja_contrib::add_to_environment(environment);
    environment.add_filter("truncate", truncate);
}

/// The library's takes its arguments only by name, and Python's also by position.
fn truncate(state: &mut State, value: &Value, arguments: Rest<ValueOrKwargs>) -> Result<Value, Error> {
    const NAMES: [&str; 4] = ["length", "killwords", "end", "leeway"];
    let arguments: Vec<Value> = arguments.0.into_iter().map(ValueOrKwargs::into_value).collect();
    let (by_position, by_name): (&[Value], Kwargs) = minijinja::value::from_args(&arguments)?;
    if by_position.len() > NAMES.len() {
        return Err(ErrorKind::TooManyArguments.into());
    }
    let mut all: Vec<(&str, Value)> = NAMES.into_iter().zip(by_position.iter().cloned()).collect();
    for name in by_name.args() {
        all.push((name, by_name.get(name)?));
    }
    minijinja_contrib::filters::truncate(state, value, all.into_iter().collect())
}

/// The library looks a filter or a test up only when it comes to it. `code` is one tag, without its strings.
pub(super) fn check_are_known(environment: &Environment, code: &str) -> Result<(), String> {
    static USE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?:\||^\{%[-+]?\s*filter\s)\s*(\w+)|[^.\w]is\s+(?:not\s+)?(\w+)").expect("a valid pattern")
    });
    let state = environment.empty_state();
    for found in USE.captures_iter(code) {
        if let Some(filter) = found.get(1).filter(|name| !minijinja::tests::is_filter(&state, name.as_str())) {
            return Err(format!("there is no filter `{}`", filter.as_str()));
        }
        if let Some(test) = found.get(2).filter(|name| !minijinja::tests::is_test(&state, name.as_str())) {
            return Err(format!("there is no test `{}`", test.as_str()));
        }
    }
    Ok(())
}
