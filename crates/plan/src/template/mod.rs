//! Prompt templates: Jinja, with the hyphenated names of the expression language.

mod filters;
mod limits;

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use minijinja::value::{Serde, ValueKind};
use minijinja::{Environment, ErrorKind, UndefinedBehavior, Value};
use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};

use crate::{Names, Read};
pub use limits::{bounded_environment, render_bounded, with_python_methods};

const NAME: &str = "prompt";
/// Stands for a hyphen, which Jinja would read as a minus.
const HYPHEN: &str = "__hyphen__";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "Written")]
pub struct Template {
    written: Written,
    environment: Arc<Environment<'static>>,
    reads: Vec<Read>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
enum Written {
    Own(String),
    /// As Python's Jinja would render it. Its names are the fields of the value called `within`.
    Python {
        source: String,
        within: String,
    },
}

/// As Python's `repr`.
fn python(value: &serde_json::Value) -> String {
    use serde_json::Value::{Array, Bool, Null, Number, Object, String};
    let joined = |parts: Vec<_>| parts.join(", ");
    match value {
        Null => "None".to_owned(),
        Bool(flag) => if *flag { "True" } else { "False" }.to_owned(),
        Number(number) => number.to_string(),
        String(text) => {
            let text = text.replace('\\', "\\\\").replace('\n', "\\n").replace('\r', "\\r").replace('\t', "\\t");
            if text.contains('\'') && !text.contains('"') {
                format!("\"{text}\"")
            } else {
                format!("'{}'", text.replace('\'', "\\'"))
            }
        }
        Array(items) => format!("[{}]", joined(items.iter().map(python).collect())),
        Object(fields) => format!(
            "{{{}}}",
            joined(
                fields.iter().map(|(key, it)| format!("{}: {}", python(&key.as_str().into()), python(it))).collect()
            )
        ),
    }
}

impl Template {
    pub fn parse(source: &str) -> Result<Self, String> {
        Self::try_from(Written::Own(source.to_owned()))?.with_known_filters()
    }

    pub fn parse_as_python(source: &str, within: &str) -> Result<Self, String> {
        Self::try_from(Written::Python { source: source.to_owned(), within: within.to_owned() })?.with_known_filters()
    }

    /// A stored template is not held to this, since it may never come to the filter.
    fn with_known_filters(self) -> Result<Self, String> {
        let (Written::Own(source) | Written::Python { source, .. }) = &self.written;
        code_in(source).try_for_each(|code| filters::check_are_known(&self.environment, &code))?;
        Ok(self)
    }

    /// What it reads of the names in reach.
    pub fn reads(&self) -> Vec<Read> {
        match &self.written {
            Written::Own(_) => self.reads.clone(),
            Written::Python { within, .. } => vec![Read::whole(within)],
        }
    }

    /// What its text spells out.
    pub fn paths(&self) -> &[Read] {
        &self.reads
    }

    /// Values are inserted as text, and never read as templates themselves.
    pub fn render(&self, names: &dyn Names) -> Result<String, String> {
        let names = match &self.written {
            Written::Own(_) => names,
            Written::Python { within, .. } => names.get(within).unwrap_or(&serde_json::Value::Null),
        };
        let mut wanted: Vec<&str> = self.reads.iter().map(|read| read.name.as_str()).collect();
        wanted.dedup();
        let context: std::collections::BTreeMap<String, _> = wanted
            .into_iter()
            .filter_map(|name| Some((name.replace('-', HYPHEN), self.part_read(name, names.get(name)?))))
            .collect();
        let rendered = self.environment.get_template(NAME).and_then(|it| render_bounded(&it, Value::from(context)));
        rendered.map_err(|error| match self.first_missing(names) {
            Some(path) if error.kind() == ErrorKind::UndefinedError => format!("`{path}` is missing: {error}"),
            _ if error.kind() == ErrorKind::OutOfFuel => format!("it takes more work than the limit allows: {error}"),
            _ => error.to_string(),
        })
    }

    /// Only the fields that are read, or each item of a map would pay for converting the whole input.
    fn part_read(&self, name: &str, whole: &serde_json::Value) -> Value {
        let fields = self.reads.iter().filter(|read| read.name == name).map(|read| read.fields.first());
        // What is no field may be a method, which needs the whole.
        let fields = fields.map(|field| field.filter(|it| whole.get(it).is_some()));
        match (whole.as_object(), fields.collect::<Option<Vec<_>>>()) {
            (Some(object), Some(fields)) => {
                let part: std::collections::BTreeMap<_, _> =
                    fields.into_iter().filter_map(|it| object.get_key_value(it)).collect();
                Value::from(Serde(&part))
            }
            _ => Value::from(Serde(whole)),
        }
    }

    fn first_missing(&self, names: &dyn Names) -> Option<String> {
        let is_missing = |read: &&Read| {
            let root = names.get(&read.name);
            root.and_then(|root| read.fields.iter().try_fold(root, |value, field| value.get(field))).is_none()
        };
        let read = self.reads.iter().find(is_missing)?;
        Some([std::slice::from_ref(&read.name), &read.fields].concat().join("."))
    }
}

/// Its first group is a tag that is neither in a comment nor in a raw block.
static TAG: LazyLock<Regex> = LazyLock::new(|| {
    const RAW: &str = r"\{%-?\s*raw\s*-?%\}.*?(?:\{%-?\s*endraw\s*-?%\}|\z)";
    Regex::new(&format!(r"(?s){RAW}|\{{#.*?#\}}|(\{{\{{.*?\}}\}}|\{{%.*?%\}})")).expect("a valid pattern")
});

/// The tags, without their strings.
fn code_in(source: &str) -> impl Iterator<Item = Cow<'_, str>> {
    static STRING: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?s)"(?:[^"\\]|\\.)*(?:"|\z)|'(?:[^'\\]|\\.)*(?:'|\z)"#).expect("a valid pattern")
    });
    TAG.captures_iter(source).filter_map(|found| Some(STRING.replace_all(found.get(1)?.as_str(), "''")))
}

/// The names that are called as methods, as `items` is in `input.items()`.
fn methods_in(source: &str) -> HashSet<String> {
    static CALL: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\.(\w+)\s*\(").expect("a valid pattern"));
    let of_tag = |code: Cow<str>| CALL.captures_iter(&code).map(|found| found[1].to_owned()).collect::<Vec<_>>();
    code_in(source).flat_map(of_tag).collect()
}

/// Rewrites `step-1.a-b` to `step__hyphen__1["a-b"]`, inside tags and outside their strings.
fn protect_hyphens(source: &str) -> String {
    static WORD: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#""[^"]*"|'[^']*'|(\.?)([\p{L}_]\w*(?:-\w+)+)"#).expect("a valid pattern"));
    let word = |found: &Captures| match found.get(2).map(|name| name.as_str()) {
        Some(name) if found[1].is_empty() => name.replace('-', HYPHEN),
        Some(field) => format!("[\"{field}\"]"),
        None => found[0].to_owned(),
    };
    let tag = |found: &Captures| match found.get(1) {
        Some(tag) => WORD.replace_all(tag.as_str(), word).into_owned(),
        None => found[0].to_owned(),
    };
    TAG.replace_all(source, tag).into_owned()
}

impl TryFrom<Written> for Template {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        let mut environment = bounded_environment();
        environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
        // Debug mode would put the values of variables into error messages.
        environment.set_debug(false);
        filters::add_to(&mut environment);
        with_python_methods(&mut environment);
        let (source, print): (String, fn(&serde_json::Value) -> String) = match &written {
            Written::Own(source) => (protect_hyphens(source), ToString::to_string),
            Written::Python { source, .. } => {
                let syntax = minijinja::syntax::SyntaxConfig::builder()
                    .trim_blocks(true)
                    .lstrip_blocks(true)
                    .keep_trailing_newline(true)
                    .build();
                environment.set_syntax(syntax.map_err(|error| error.to_string())?);
                (source.clone(), python)
            }
        };
        environment.set_formatter(move |out, state, value| match value.kind() {
            ValueKind::Map | ValueKind::Seq | ValueKind::None | ValueKind::Bool => {
                limits::printed_size(value)?;
                Ok(out.write_str(&print(&serde_json::to_value(value).map_err(|_| ErrorKind::BadSerialization)?))?)
            }
            _ => {
                if value.as_object().is_some() {
                    limits::printed_size(value)?;
                }
                minijinja::escape_formatter(out, state, value)
            }
        });
        environment.add_template_owned(NAME, source).map_err(|error| error.to_string())?;
        let template = environment.get_template(NAME).map_err(|error| error.to_string())?;
        // The library's analysis does not look at what is sliced, so it is also shown the text with indexes for slices.
        static SLICE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"\[(?:[^\[\]{}]|\[[^\[\]]*\])*:(?:[^\[\]{}]|\[[^\[\]]*\])*\]").expect("a valid pattern")
        });
        let indexed = SLICE.replace_all(template.source(), "[0]");
        let mut paths = template.undeclared_variables(true);
        paths.extend(environment.template_from_str(&indexed).iter().flat_map(|it| it.undeclared_variables(true)));
        let methods = if matches!(written, Written::Own(_)) { methods_in(template.source()) } else { HashSet::new() };
        let mut reads: Vec<Read> = paths
            .iter()
            .filter_map(|path| {
                let mut parts = path.split('.').map(|part| part.replace(HYPHEN, "-"));
                let mut read = Read { name: parts.next()?, fields: parts.collect() };
                read.fields.pop_if(|last| methods.contains(last));
                Some(read)
            })
            .filter(|read| environment.globals().all(|(global, _)| global != read.name))
            .collect();
        reads.sort();
        Ok(Self { written, environment: Arc::new(environment), reads })
    }
}

impl From<Template> for Written {
    fn from(template: Template) -> Self {
        template.written
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn render(source: &str) -> Result<String, String> {
        let names = json!({"step-1": {"is-ok": true, "n": 3}, "input": {"text": "<b>{{ 7 * 7 }}", "list": [1, null]}});
        Template::parse(source)?.render(&names)
    }

    #[test]
    fn hyphens_belong_to_names_inside_tags_only() {
        let source = "well-known {{ step-1.is-ok }} {{ step-1.n - 1 }} {{ 'a-b' }}{% raw %} {{ x-y }}{% endraw %}";
        assert_eq!(render(source).unwrap(), "well-known true 2 a-b {{ x-y }}");
    }

    #[test]
    fn text_stays_text_and_structures_are_json() {
        assert_eq!(render("{{ input.text }} {{ input.list }}").unwrap(), "<b>{{ 7 * 7 }} [1,null]");
    }

    #[test]
    fn a_missing_field_may_be_tested_but_not_printed() {
        assert_eq!(render("{% if input.nope %}a{% endif %}{{ input.nope | default('b') }}").unwrap(), "b");
        assert!(render("{{ input.nope }}").unwrap_err().starts_with("`input.nope` is missing"));
    }

    #[test]
    fn a_rendering_ends_before_it_takes_too_much() {
        let doubled = |first: &str, next: &str| {
            format!(
                "{{% set n = namespace(v={first}) %}}{{% for _ in range(60) %}}{{% set n.v = {next} %}}{{% endfor %}}"
            )
        };
        for source in [
            "{% for _ in range(9999) %}{{ 'a' * 9999 }}{% endfor %}".to_owned(),
            doubled("'a'", "n.v ~ n.v"),
            doubled("'a'", "n.v | replace('a', 'a' * 99999)"),
            doubled("['a' * 999]", "[n.v, n.v]") + "{{ n.v }}",
            "{{ ['a' * 9999] * 9999999 }}".to_owned(),
            "{% set n = namespace() %}{% set n.v = n %}{{ n }}".to_owned(),
            "{{ ('a' * 999999) | trim('b' * 999999 ~ 'a') }}".to_owned(),
            "{{ ('a' * 999999).strip('b' * 999999 ~ 'a') }}".to_owned(),
            "{{ ''.join(['a' * 9999] * 9999999) }}".to_owned(),
            "{{ '{:99999999999}'.format(1) }}".to_owned(),
            "{{ ('{0}' * 99999).format('a' * 999999) }}".to_owned(),
        ] {
            let error = Template::parse_as_python(&source, "it").unwrap().render(&json!({})).unwrap_err();
            assert!(error.contains("more work than the limit") || error.contains("32 MiB"), "{source}: {error}");
        }
        assert_eq!(render("{{ ' a ' | trim }}{{ 'xbx' | trim('x') }}{{ 7 | trim }}").unwrap(), "ab7");
    }

    #[test]
    fn it_takes_what_people_write_in_pythons_jinja() {
        let names = json!({"input": {"name": " Ada ", "größe": 3, "maß-b": 4, "items": [1], "text": "one two three four five"}});
        for (source, wanted) in [
            ("{% for key, _ in input.items() %}{{ key[0] }}{% endfor %}{{ input.items }}", "ngmit[1]"),
            ("{{ input.name.strip().upper() }}{{ input.get('none', 1) }}", "ADA1"),
            ("{{ input.größe }}{{ input.maß-b }}", "34"),
            (
                "{{ input.text | truncate(12) }} {{ input.text | truncate(6, true, '~', leeway=0) }}",
                "one two... one t~",
            ),
            ("{# {{ a | nope }} #}{{ 'a | nope' }} a | nope", "a | nope a | nope"),
        ] {
            assert_eq!(Template::parse(source).unwrap().render(&names).unwrap(), wanted);
        }
        assert_eq!(Template::parse("{{ input.name.strip() }}").unwrap().reads()[0].fields, ["name"]);
        for source in
            ["{% if false %}{{ 1 | nope }}{% endif %}", "{{ 1 is not nope }}", "{% filter nope %}{% endfilter %}"]
        {
            assert!(Template::parse(source).unwrap_err().contains("`nope`"), "{source}");
        }
    }

    #[test]
    fn what_is_sliced_is_read() {
        assert_eq!(render("{{ input.text[:step-1.n] }}").unwrap(), "<b>");
    }

    #[test]
    fn reads_leave_out_loop_variables_and_built_ins() {
        let template = Template::parse("{% for n in range(step-1.n) %}{{ n }}{{ loop.index }}{% endfor %}").unwrap();
        assert_eq!(template.reads(), [Read { name: "step-1".into(), fields: vec!["n".into()] }]);
    }
}
