//! The functions and operators, and the types that each takes. Evaluation and inference both read them here.

use std::ops::RangeInclusive;

use super::{Comparison, Sign};
use crate::Types;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Function {
    Abs,
    Chunks,
    Coalesce,
    Compact,
    Exists,
    Flatten,
    If,
    Join,
    Keys,
    Len,
    Like,
    Lower,
    Max,
    Merge,
    Min,
    Number,
    Pick,
    Pluck,
    Round,
    Sum,
    Text,
    Trim,
    Unseen,
    Upper,
    Values,
    Zip,
}

const MANY: usize = usize::MAX;
pub(super) const ORDERED: Types = Types::NUMBER.or(Types::TEXT);

/// Each with its name and its number of arguments.
const FUNCTIONS: &[(Function, &str, RangeInclusive<usize>)] = &[
    (Function::Abs, "abs", 1..=1),
    (Function::Chunks, "chunks", 2..=2),
    (Function::Coalesce, "coalesce", 1..=MANY),
    (Function::Compact, "compact", 1..=1),
    (Function::Exists, "exists", 1..=1),
    (Function::Flatten, "flatten", 1..=1),
    (Function::If, "if", 3..=3),
    (Function::Join, "join", 2..=2),
    (Function::Keys, "keys", 1..=1),
    (Function::Len, "len", 1..=1),
    (Function::Like, "like", 2..=2),
    (Function::Lower, "lower", 1..=1),
    (Function::Max, "max", 1..=MANY),
    (Function::Merge, "merge", 1..=MANY),
    (Function::Min, "min", 1..=MANY),
    (Function::Number, "number", 1..=1),
    (Function::Pick, "pick", 2..=2),
    (Function::Pluck, "pluck", 2..=2),
    (Function::Round, "round", 1..=2),
    (Function::Sum, "sum", 1..=MANY),
    (Function::Text, "text", 1..=1),
    (Function::Trim, "trim", 1..=1),
    (Function::Unseen, "unseen", 2..=3),
    (Function::Upper, "upper", 1..=1),
    (Function::Values, "values", 1..=1),
    (Function::Zip, "zip", 2..=2),
];

impl Function {
    pub fn find(name: &str, arguments: usize) -> Result<Self, String> {
        match FUNCTIONS.iter().find(|(_, known, _)| known.eq_ignore_ascii_case(name)) {
            Some((function, _, takes)) if takes.contains(&arguments) => Ok(*function),
            Some(_) => Err(format!("`{name}` does not take {arguments} argument(s)")),
            None => {
                let known: Vec<_> = FUNCTIONS.iter().map(|(_, name, _)| *name).collect();
                Err(format!("there is no function `{name}` (there are {})", known.join(", ")))
            }
        }
    }

    pub fn name(self) -> &'static str {
        FUNCTIONS.iter().find(|(function, ..)| *function == self).map_or("", |(_, name, _)| name)
    }

    /// For a function that opens the lists among its arguments and leaves nulls out: the types of its terms.
    pub fn term_types(self) -> Option<Types> {
        match self {
            Self::Sum => Some(Types::NUMBER),
            Self::Min | Self::Max => Some(ORDERED),
            Self::Merge => Some(Types::OBJECT),
            _ => None,
        }
    }

    /// The types of the argument at this place, from 0.
    pub fn argument_types(self, index: usize) -> Types {
        match (self, index) {
            (Self::Coalesce | Self::Exists | Self::If | Self::Text, _) => Types::ANY,
            (Self::Sum | Self::Min | Self::Max | Self::Merge, _) => {
                self.term_types().unwrap_or(Types::ANY).or(Types::LIST)
            }
            (Self::Abs | Self::Round, _) | (Self::Chunks, 1) => Types::NUMBER,
            (Self::Like | Self::Lower | Self::Trim | Self::Upper, _) | (Self::Join | Self::Pluck, 1) => Types::TEXT,
            (Self::Keys | Self::Values, _) | (Self::Pick, 0) => Types::OBJECT,
            (Self::Chunks | Self::Compact | Self::Flatten | Self::Join, _) => Types::LIST,
            (Self::Pick | Self::Pluck | Self::Unseen | Self::Zip, _) => Types::LIST,
            (Self::Len, _) => Types::TEXT.or(Types::LIST).or(Types::OBJECT),
            (Self::Number, _) => ORDERED,
        }
    }

    /// `exists(keys(a))` asks whether `a` is an object, and `exists(compact(a))` whether it is a list.
    pub fn type_that_exists_asks_for(self) -> Option<Types> {
        matches!(self, Self::Keys | Self::Compact).then(|| self.argument_types(0))
    }

    pub fn check_argument(self, index: usize, given: Types) -> Result<(), String> {
        let wanted = self.argument_types(index);
        if given.is_never(wanted) {
            return Err(format!("argument {} of `{}` is {given}, and must be {wanted}", index + 1, self.name()));
        }
        Ok(())
    }

    /// Returns the types that the terms so far have in common, with this one.
    pub fn check_term(self, so_far: Types, given: Types) -> Result<Types, String> {
        if given.is_never(so_far) {
            return Err(format!("`{}` is given {given}, where it needs {so_far}", self.name()));
        }
        Ok(if given.overlaps(Types::PRESENT) { so_far.and(given) } else { so_far })
    }
}

impl Sign {
    /// Returns the types of the result, which are none if a side is never there.
    pub fn check(self, left: Types, right: Types) -> Result<Types, String> {
        let takes = if self == Sign::Plus { ORDERED.or(Types::LIST) } else { Types::NUMBER };
        let common = left.and(right).and(takes);
        if common != Types::NONE || !left.overlaps(Types::PRESENT) || !right.overlaps(Types::PRESENT) {
            return Ok(common);
        }
        Err(refusal(self, left, right, takes))
    }
}

impl Comparison {
    /// Any two values can be equal or not, and a list can be searched for anything.
    pub fn check(self, left: Types, right: Types) -> Result<(), String> {
        let can_contain = |whole: Types, part: Types| {
            whole.overlaps(Types::LIST) || (whole.overlaps(Types::TEXT.or(Types::OBJECT)) && part.overlaps(Types::TEXT))
        };
        let makes_sense = match self {
            Self::Equal | Self::NotEqual => true,
            Self::Less | Self::AtMost | Self::Greater | Self::AtLeast => left.and(right).overlaps(ORDERED),
            Self::In | Self::NotIn => can_contain(right, left),
            Self::Contains => can_contain(left, right),
        };
        if makes_sense || !left.overlaps(Types::PRESENT) || !right.overlaps(Types::PRESENT) {
            return Ok(());
        }
        Err(refusal(self, left, right, ORDERED))
    }
}

/// A field is named by text, and an item by a number. A field of what has none is missing, so text passes.
pub(super) fn check_key(whole: Types, key: Types) -> Result<(), String> {
    let takes = if whole.is_never(Types::LIST) { Types::TEXT } else { ORDERED };
    if whole.overlaps(Types::PRESENT) && key.is_never(takes) {
        return Err(format!("{whole} cannot be indexed by {key}"));
    }
    Ok(())
}

/// The message names a side only if that side is known.
pub(super) fn refusal(operator: impl std::fmt::Display, left: Types, right: Types, takes: Types) -> String {
    if left.present() == Types::PRESENT && right.is_never(takes) {
        format!("`{operator}` cannot take {right}")
    } else if right.present() == Types::PRESENT && left.is_never(takes) {
        format!("`{operator}` cannot take {left}")
    } else {
        format!("`{operator}` cannot take {left} and {right}")
    }
}
