//! The one expression language: conditions, rules, keys and the `with` of a step.

mod eval;
mod functions;
mod parse;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use eval::{canonical, is_truthy};
pub(crate) use functions::{is_like, text};

/// The values that an expression or a template can read.
pub trait Names: Sync {
    fn get(&self, name: &str) -> Option<&Value>;
}

impl Names for Value {
    fn get(&self, name: &str) -> Option<&Value> {
        self.as_object()?.get(name)
    }
}

/// One more name in front of others.
pub struct With<'a>(pub &'a str, pub &'a Value, pub &'a dyn Names);

impl Names for With<'_> {
    fn get(&self, name: &str) -> Option<&Value> {
        if name == self.0 { Some(self.1) } else { self.2.get(name) }
    }
}

/// A name and the fields below it that are read, as far as they are known before the run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Read {
    pub name: String,
    pub fields: Vec<String>,
}

impl Read {
    pub fn whole(name: &str) -> Self {
        Self { name: name.to_owned(), fields: Vec::new() }
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{reason} at character {}", .offset + 1)]
pub struct ExprError {
    pub offset: usize,
    pub reason: String,
}

/// Why an expression has no value: it met values of the wrong types, or went past a limit.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("`{expression}`: {reason}")]
pub struct EvalError {
    pub expression: String,
    pub reason: String,
}

/// A parsed expression. It is stored as its source text.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Expr {
    source: Arc<str>,
    tree: Arc<Tree>,
}

#[derive(Clone, Debug)]
enum Tree {
    Literal(Value),
    Name(String),
    List(Vec<Tree>),
    Object(Vec<(String, Tree)>),
    /// A value, then the keys and indexes to follow inside it.
    Select(Box<Tree>, Vec<Tree>),
    Call(functions::Function, Vec<Tree>),
    Not(Box<Tree>),
    All(Vec<Tree>),
    Any(Vec<Tree>),
    Compare(Box<Tree>, Comparison, Box<Tree>),
    /// A flat chain, so that a long sum does not make a deep tree.
    Arithmetic(Box<Tree>, Vec<(char, Tree)>),
}

#[derive(Clone, Copy, Debug)]
enum Comparison {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
    In,
    NotIn,
    Contains,
}

impl Expr {
    pub fn parse(source: &str) -> Result<Self, ExprError> {
        Ok(Self { tree: Arc::new(parse::tree(source)?), source: source.into() })
    }

    /// The expression that reads one name, whatever its spelling.
    pub fn name(name: &str) -> Self {
        Self { source: format!("`{name}`").into(), tree: Arc::new(Tree::Name(name.to_owned())) }
    }

    /// `None` means that the value is missing.
    pub fn eval<'a>(&'a self, names: &'a dyn Names) -> Option<Cow<'a, Value>> {
        self.tree.eval(names)
    }

    /// The value, with null for a missing one.
    pub fn evaluate(&self, names: &dyn Names) -> Result<Value, EvalError> {
        Ok(self.value(names))
    }

    /// Whether it holds, as a condition.
    pub fn test(&self, names: &dyn Names) -> Result<bool, EvalError> {
        Ok(self.holds(names))
    }

    /// The value, with null for a missing one.
    pub fn value(&self, names: &dyn Names) -> Value {
        self.eval(names).map_or(Value::Null, Cow::into_owned)
    }

    pub fn holds(&self, names: &dyn Names) -> bool {
        self.tree.holds(names)
    }

    /// Whether it is certainly false. It is not if it meets a missing field or a value of the wrong type.
    pub fn is_ruled_out(&self, names: &dyn Names) -> bool {
        self.tree.certainly(names) == Some(false)
    }

    /// The name, if the expression is nothing but one. Such a value can be shared rather than copied.
    pub fn as_name(&self) -> Option<&str> {
        match &*self.tree {
            Tree::Name(name) => Some(name),
            _ => None,
        }
    }

    /// The name and its fields, if the expression is nothing but those.
    pub fn as_path(&self) -> Option<Read> {
        let keys = if let Tree::Select(base, keys) = &*self.tree
            && matches!(**base, Tree::Name(_))
        {
            keys.len()
        } else {
            self.as_name().map(|_| 0)?
        };
        self.reads().into_iter().next().filter(|read| read.fields.len() == keys)
    }

    pub fn reads(&self) -> Vec<Read> {
        let mut reads = Vec::new();
        self.tree.collect_reads(&mut reads);
        reads
    }

    /// The last name of each path that is compared with a fixed value, and that value.
    pub fn comparisons(&self) -> Vec<(String, Value)> {
        let (mut found, mut unseen) = (Vec::new(), vec![&*self.tree]);
        while let Some(tree) = unseen.pop() {
            unseen.extend(tree.parts());
            let Tree::Compare(left, _, right) = tree else { continue };
            for (path, fixed) in [(left, right), (right, left)] {
                let mut reads = Vec::new();
                path.collect_reads(&mut reads);
                let Some(Read { name, mut fields }) = reads.pop() else { continue };
                let field = fields.pop().unwrap_or(name);
                match fixed.eval(&Value::Null).map(Cow::into_owned) {
                    Some(Value::Array(values)) => found.extend(values.into_iter().map(|it| (field.clone(), it))),
                    value => found.extend(value.map(|it| (field, it))),
                }
            }
        }
        found
    }
}

impl Tree {
    fn parts(&self) -> Vec<&Tree> {
        match self {
            Tree::Literal(_) | Tree::Name(_) => vec![],
            Tree::Select(base, keys) => keys.iter().chain([&**base]).collect(),
            Tree::List(items) | Tree::Call(_, items) | Tree::All(items) | Tree::Any(items) => items.iter().collect(),
            Tree::Object(entries) => entries.iter().map(|(_, value)| value).collect(),
            Tree::Not(inner) => vec![inner],
            Tree::Compare(left, _, right) => vec![left, right],
            Tree::Arithmetic(first, rest) => rest.iter().map(|(_, term)| term).chain([&**first]).collect(),
        }
    }

    fn collect_reads(&self, reads: &mut Vec<Read>) {
        match self {
            Tree::Name(name) => reads.push(Read::whole(name)),
            Tree::Select(base, keys) if let Tree::Name(name) = &**base => {
                let fields = keys.iter().map_while(|key| match key {
                    Tree::Literal(Value::String(field)) => Some(field.clone()),
                    Tree::Literal(Value::Number(index)) => Some(index.to_string()),
                    _ => None,
                });
                reads.push(Read { name: name.clone(), fields: fields.collect() });
                keys.iter().for_each(|key| key.collect_reads(reads));
            }
            _ => self.parts().into_iter().for_each(|part| part.collect_reads(reads)),
        }
    }
}

impl TryFrom<String> for Expr {
    type Error = ExprError;

    fn try_from(source: String) -> Result<Self, ExprError> {
        Self::parse(&source)
    }
}

impl From<Expr> for String {
    fn from(expr: Expr) -> String {
        expr.source.to_string()
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.source)
    }
}

impl fmt::Debug for Expr {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source.fmt(out)
    }
}
