//! Expressions and templates: parsed, and checked against what is in reach.

use quorate_plan::{Expr, PREVIOUS, Template};
use serde_json::Value;

use super::Compiler;
use crate::Code;
use crate::build::{Build, quoted};
use crate::contract::shape::Shape;
use crate::source::At;

pub(super) fn null() -> Expr {
    Expr::parse("null").expect("null is an expression")
}

impl Compiler<'_, '_> {
    /// An expression that the user wrote.
    pub(super) fn expr(&mut self, source: &str, at: &At) -> Expr {
        let expr = self.composed(source, at);
        self.visible.check(&expr.reads(), at, self.report);
        expr
    }

    /// An expression put together from parts that are checked already.
    pub(super) fn composed(&mut self, source: &str, at: &At) -> Expr {
        Expr::parse(source).unwrap_or_else(|error| {
            let remedy =
                "write an expression such as `input.amount > 0`, without `{{ }}`; literal text needs quotes of its own";
            self.report.error(at, Code::InvalidExpression, error.to_string(), remedy);
            null()
        })
    }

    pub(super) fn conditions(&mut self, sources: &Option<Vec<String>>, at: &At) -> Vec<Expr> {
        sources.iter().flatten().enumerate().map(|(index, source)| self.expr(source, &at.join(index))).collect()
    }

    /// A value in which each string is an expression.
    pub(super) fn mapping(&mut self, written: &Value, at: &At) -> (Expr, Shape) {
        let (source, shape) = match written {
            Value::String(source) => {
                let expr = self.expr(source, at);
                let shape = expr.as_name().and_then(|name| self.visible.get(name));
                return (expr, shape.unwrap_or_default());
            }
            Value::Array(items) => {
                let items =
                    items.iter().enumerate().map(|(index, item)| self.mapping(item, &at.join(index)).0.to_string());
                (format!("[{}]", items.collect::<Vec<_>>().join(", ")), Shape::Unknown)
            }
            Value::Object(fields) => {
                let (mut entries, mut shapes) = (Vec::new(), Vec::new());
                for (key, value) in fields {
                    let (expr, shape) = self.mapping(value, &at.join(key));
                    entries.push(format!("{}: {expr}", quoted(key)));
                    shapes.push((key, shape));
                }
                (format!("{{{}}}", entries.join(", ")), Shape::fields(shapes))
            }
            literal => (literal.to_string(), Shape::Unknown),
        };
        (self.composed(&source, at), shape)
    }

    /// Replaces `previous`, if a mapping is given.
    pub(super) fn reshape(&mut self, written: &Option<Value>, at: &At) {
        if let Some(written) = written {
            let (value, shape) = self.mapping(written, at);
            self.assign(PREVIOUS, value);
            self.visible.bind(PREVIOUS, shape);
        }
    }

    pub(super) fn template(&mut self, source: &str, at: &At) -> Option<Template> {
        let remedy = "write a Jinja template, such as `Judge {{ input.reason }}`";
        let template =
            Template::parse(source).map_err(|why| self.report.error(at, Code::InvalidTemplate, why, remedy)).ok()?;
        self.visible.check(template.paths(), at, self.report);
        Some(template)
    }
}
