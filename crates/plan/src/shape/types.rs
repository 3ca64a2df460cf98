//! Sets of the types that a value may have.

use std::fmt;

use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Types(u8);

impl Types {
    pub const NONE: Self = Self(0);
    /// No value at all, as for a field that is absent.
    pub const MISSING: Self = Self(1);
    pub const NULL: Self = Self(1 << 1);
    pub const BOOLEAN: Self = Self(1 << 2);
    pub const NUMBER: Self = Self(1 << 3);
    pub const TEXT: Self = Self(1 << 4);
    pub const LIST: Self = Self(1 << 5);
    pub const OBJECT: Self = Self(1 << 6);
    pub const PRESENT: Self = Self::BOOLEAN.or(Self::NUMBER).or(Self::TEXT).or(Self::LIST).or(Self::OBJECT);
    pub const ANY: Self = Self::PRESENT.or(Self::NULL).or(Self::MISSING);

    pub fn of(value: &Value) -> Self {
        match value {
            Value::Null => Self::NULL,
            Value::Bool(_) => Self::BOOLEAN,
            Value::Number(_) => Self::NUMBER,
            Value::String(_) => Self::TEXT,
            Value::Array(_) => Self::LIST,
            Value::Object(_) => Self::OBJECT,
        }
    }

    /// From a word in a JSON Schema's `type`.
    pub(super) fn named(name: &str) -> Self {
        match name {
            "null" => Self::NULL,
            "boolean" => Self::BOOLEAN,
            "number" | "integer" => Self::NUMBER,
            "string" => Self::TEXT,
            "array" => Self::LIST,
            "object" => Self::OBJECT,
            _ => Self::ANY,
        }
    }

    pub const fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub const fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.and(other) != Self::NONE
    }

    /// Those that are neither null nor missing.
    pub fn present(self) -> Self {
        self.and(Self::PRESENT)
    }

    /// Whether a value of these types can be there, and is then never one of the others.
    pub fn is_never(self, wanted: Self) -> bool {
        self.overlaps(Self::PRESENT) && !self.present().overlaps(wanted)
    }
}

impl fmt::Display for Types {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const WORDS: [(Types, &str); 5] = [
            (Types::BOOLEAN, "a boolean"),
            (Types::NUMBER, "a number"),
            (Types::TEXT, "text"),
            (Types::LIST, "a list"),
            (Types::OBJECT, "an object"),
        ];
        let words: Vec<&str> = WORDS.iter().filter(|(types, _)| self.overlaps(*types)).map(|(_, word)| *word).collect();
        if words.is_empty() { out.write_str("null") } else { out.write_str(&words.join(" or ")) }
    }
}
