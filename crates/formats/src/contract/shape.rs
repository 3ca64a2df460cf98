//! What is known, before a run, of the values that each place in a contract can read.

use std::collections::BTreeMap;
use std::rc::Rc;

use quorate_plan::{Read, Schema};
use serde_json::Value;

use crate::Code;
use crate::fault::suggest;
use crate::report::Report;
use crate::source::At;

#[derive(Clone, Default)]
pub(super) enum Shape {
    #[default]
    Unknown,
    Described(Schema),
    Fields(Rc<BTreeMap<String, Shape>>),
}

/// The names in reach, latest first. Branches share what came before them, so a copy costs nothing.
#[derive(Clone, Default)]
pub(super) struct Visible(Option<Rc<(String, Shape, Visible)>>);

impl Shape {
    pub fn of(schema: Option<&Schema>) -> Self {
        schema.cloned().map_or(Self::Unknown, Self::Described)
    }

    pub fn fields<K: Into<String>>(fields: impl IntoIterator<Item = (K, Shape)>) -> Self {
        Self::Fields(Rc::new(fields.into_iter().map(|(key, shape)| (key.into(), shape)).collect()))
    }

    /// The shape of the items of the list at this path.
    pub fn items_at(&self, path: &[String]) -> Self {
        match (self, path.split_first()) {
            (Self::Fields(fields), Some((field, rest))) => {
                fields.get(field).map(|it| it.items_at(rest)).unwrap_or_default()
            }
            (Self::Described(schema), _) => {
                let items = &path.iter().fold(schema.json(), |schema, field| &schema["properties"][field])["items"];
                Self::of(Schema::parse(items.clone()).ok().as_ref())
            }
            _ => Self::Unknown,
        }
    }

    /// The first field of the path that cannot be there, with those that can.
    fn find_absent<'a>(&'a self, path: &'a [String]) -> Option<(&'a str, Vec<&'a str>)> {
        let (field, rest) = path.split_first()?;
        match self {
            Self::Unknown => None,
            Self::Described(schema) => absent_from(schema.json(), path),
            Self::Fields(fields) => match fields.get(field) {
                Some(inner) => inner.find_absent(rest),
                None => Some((field, fields.keys().map(String::as_str).collect())),
            },
        }
    }
}

/// A schema that lists `properties` is taken to list them all, unless it says that there may be more.
fn absent_from<'a>(schema: &'a Value, path: &'a [String]) -> Option<(&'a str, Vec<&'a str>)> {
    let (field, rest) = path.split_first()?;
    if field.parse::<i64>().is_ok() && schema["items"].is_object() {
        return absent_from(&schema["items"], rest);
    }
    let properties = schema["properties"].as_object()?;
    if let Some(inner) = properties.get(field) {
        return absent_from(inner, rest);
    }
    let is_open = ["additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf", "$ref", "then"]
        .iter()
        .any(|keyword| schema.get(keyword).is_some_and(|it| it != false));
    let is_required = schema["required"].as_array().is_some_and(|names| names.iter().any(|name| name == field));
    (!is_open && !is_required).then(|| (field.as_str(), properties.keys().map(String::as_str).collect()))
}

impl Visible {
    pub fn bind(&mut self, name: &str, shape: Shape) {
        *self = Self(Some(Rc::new((name.to_owned(), shape, self.clone()))));
    }

    pub fn get(&self, name: &str) -> Option<Shape> {
        self.entries().find(|(known, _)| *known == name).map(|(_, shape)| shape.clone())
    }

    /// What was bound since `earlier`, oldest first.
    pub fn since(&self, earlier: &Visible) -> Vec<(String, Shape)> {
        let base = earlier.0.as_ref().map(|link| &link.0);
        let newer = self.entries().take_while(|(name, _)| !base.is_some_and(|base| std::ptr::eq(base, *name)));
        let mut bound: Vec<_> = newer.map(|(name, shape)| (name.clone(), shape.clone())).collect();
        bound.reverse();
        bound
    }

    fn entries(&self) -> impl Iterator<Item = (&String, &Shape)> {
        std::iter::successors(self.0.as_deref(), |link| link.2.0.as_deref()).map(|link| (&link.0, &link.1))
    }

    pub fn check(&self, reads: &[Read], at: &At, report: &mut Report) {
        for Read { name, fields } in reads {
            let Some(shape) = self.get(name) else {
                let mut known: Vec<_> = self.entries().map(|(name, _)| name.as_str()).collect();
                known.sort_unstable();
                known.dedup();
                let remedy = format!("{}; literal text needs quotes of its own", suggest(name, known).trim_end());
                report.error(at, Code::UnknownName, format!("nothing called `{name}` comes before this"), remedy);
                continue;
            };
            if let Some((field, known)) = shape.find_absent(fields) {
                let message = format!("`{name}.{}` is read, but no schema provides `{field}`", fields.join("."));
                report.error(at, Code::UnknownField, message, suggest(field, known));
            }
        }
    }
}

impl Drop for Visible {
    /// Unlinks in a loop, since the derived recursion would overflow the stack on a long chain.
    fn drop(&mut self) {
        while let Some((_, _, mut rest)) = self.0.take().and_then(Rc::into_inner) {
            self.0 = rest.0.take();
        }
    }
}
