//! Expressions and templates: parsed, and checked against what is in reach.

use quorate_plan::{Expr, Misfit, PREVIOUS, Schema, Template, Types};
use serde_json::Value;

use super::Compiler;
use crate::FaultCode;
use crate::build::{Build, quoted};
use crate::contract::shape::Shape;
use crate::source::At;

pub(super) fn null() -> Expr {
    Expr::parse("null").expect("null is an expression")
}

impl Compiler<'_, '_> {
    /// An expression that the user wrote.
    pub(super) fn expr(&mut self, source: &str, at: &At) -> Expr {
        self.shaped_expr(source, at).0
    }

    /// The same, with what is known of its value.
    pub(super) fn shaped_expr(&mut self, source: &str, at: &At) -> (Expr, Shape) {
        let Some(expr) = self.parsed(source, at) else { return (null(), Shape::Unknown) };
        let is_in_reach = self.visible.check(&expr.reads(), at, self.report);
        let shape = if is_in_reach { self.infer(&expr, at) } else { Shape::Unknown };
        (expr, shape)
    }

    /// Refuses an expression that can never make sense.
    pub(super) fn infer(&mut self, expr: &Expr, at: &At) -> Shape {
        expr.infer(&|name| self.visible.get(name).unwrap_or_default()).unwrap_or_else(|error| {
            let remedy = "correct the expression or the schema; `text(a)` and `number(a)` convert a value";
            self.report.error(at, FaultCode::TypeMismatch, error.to_string(), remedy);
            Shape::Unknown
        })
    }

    /// What is known of the value of an expression that is checked elsewhere.
    pub(super) fn shape_of(&self, expr: &Expr) -> Shape {
        expr.infer(&|name| self.visible.get(name).unwrap_or_default()).unwrap_or_default()
    }

    /// Refuses a value, which the message calls `what`, that never has one of the types.
    pub(super) fn check_type(&mut self, shape: &Shape, wanted: Types, what: &str, at: &At) {
        if shape.types().is_never(wanted) {
            let message = format!("{what} is {}, and must be {wanted}", shape.types());
            self.report.error(at, FaultCode::TypeMismatch, message, "choose another value, or correct its schema");
        }
    }

    /// Refuses a value, which the message calls `name`, that can never fit the schema.
    pub(super) fn check_fit(&mut self, shape: &Shape, name: &str, schema: &Schema, at: &At) {
        let Err(misfit) = shape.check_can_fit(name, schema) else { return };
        let code =
            if matches!(misfit, Misfit::Absent { .. }) { FaultCode::UnknownField } else { FaultCode::TypeMismatch };
        self.report.error(at, code, misfit.to_string(), "make the schemas agree, or shape the value with `with`");
    }

    /// An expression put together from parts that are checked already.
    pub(super) fn composed(&mut self, source: &str, at: &At) -> Expr {
        self.parsed(source, at).unwrap_or_else(null)
    }

    fn parsed(&mut self, source: &str, at: &At) -> Option<Expr> {
        let remedy =
            "write an expression such as `input.amount > 0`, without `{{ }}`; literal text needs quotes of its own";
        Expr::parse(source)
            .map_err(|error| self.report.error(at, FaultCode::InvalidExpression, error.to_string(), remedy))
            .ok()
    }

    pub(super) fn conditions(&mut self, sources: &Option<Vec<String>>, at: &At) -> Vec<Expr> {
        sources.iter().flatten().enumerate().map(|(index, source)| self.expr(source, &at.join(index))).collect()
    }

    /// A value in which each string is an expression.
    pub(super) fn mapping(&mut self, written: &Value, at: &At) -> (Expr, Shape) {
        let (source, shape) = match written {
            Value::String(source) => return self.shaped_expr(source, at),
            Value::Array(items) => {
                let mut sources = Vec::new();
                let mut shapes = Vec::new();
                for (index, item) in items.iter().enumerate() {
                    let (expr, shape) = self.mapping(item, &at.join(index));
                    sources.push(expr.to_string());
                    shapes.push(shape);
                }
                (format!("[{}]", sources.join(", ")), Shape::list_of(Shape::any_of(&shapes)))
            }
            Value::Object(fields) => {
                let mut entries = Vec::new();
                let mut shapes = Vec::new();
                for (key, value) in fields {
                    let (expr, shape) = self.mapping(value, &at.join(key));
                    entries.push(format!("{}: {expr}", quoted(key)));
                    shapes.push((key, shape));
                }
                (format!("{{{}}}", entries.join(", ")), Shape::fields(shapes))
            }
            literal => (literal.to_string(), Shape::literal(literal)),
        };
        (self.composed(&source, at), shape)
    }

    /// Replaces `previous`, if a mapping is given.
    pub(super) fn reshape(&mut self, written: &Option<Value>, at: &At) {
        if let Some(written) = written {
            let (value, shape) = self.mapping(written, at);
            self.assign(PREVIOUS, value);
            self.visible.bind(PREVIOUS, shape.stored());
        }
    }

    pub(super) fn template(&mut self, source: &str, at: &At) -> Option<Template> {
        let remedy = "write a Jinja template, such as `Judge {{ input.reason }}`";
        let template = Template::parse(source)
            .map_err(|why| self.report.error(at, FaultCode::InvalidTemplate, why, remedy))
            .ok()?;
        self.visible.check(template.paths(), at, self.report);
        Some(template)
    }
}
