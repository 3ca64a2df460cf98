//! Evaluation. A missing value stays missing, and present values of the wrong types are a failure.

use std::borrow::Cow;

use serde_json::{Map, Value};

use super::operators::{arithmetic, as_whole_number, compare, is_truthy};
use super::signatures::{Function, check_key};
use super::{Comparison, Failure, Names, Sign, Tree, doubt, functions};
use crate::{Fuel, Types};

/// What it costs to visit one part of an expression.
const UNITS_PER_PART: usize = 4;

/// `None` is a missing value.
type Evaluated<T> = Result<Option<T>, Failure>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    /// A comparison with something missing is false, and in a list or an object it becomes null.
    Plain,
    /// For gates. Whatever rests on something missing or null is itself missing, until `exists` or `coalesce` settles it.
    Doubting,
}

pub(super) struct Evaluator<'a> {
    pub names: &'a dyn Names,
    pub fuel: &'a Fuel,
    pub mode: Mode,
}

impl<'a> Evaluator<'a> {
    /// As a condition. `None` is doubt, which only [`Mode::Doubting`] has.
    pub fn truth(&self, tree: &'a Tree) -> Evaluated<bool> {
        let value = self.value(tree)?;
        match (self.mode, value.as_deref()) {
            (Mode::Plain, value) => Ok(Some(value.is_some_and(is_truthy))),
            (Mode::Doubting, None | Some(Value::Null)) => Ok(None),
            (Mode::Doubting, Some(Value::Bool(flag))) => Ok(Some(*flag)),
            (Mode::Doubting, Some(other)) => Err(Failure::WrongType(format!("{} is no condition", Types::of(other)))),
        }
    }

    pub fn owned(&self, tree: &'a Tree) -> Evaluated<Value> {
        Ok(match self.value(tree)? {
            Some(Cow::Borrowed(value)) => Some(self.fuel.copy(value)?),
            Some(Cow::Owned(value)) => Some(value),
            None => None,
        })
    }

    fn value(&self, tree: &'a Tree) -> Evaluated<Cow<'a, Value>> {
        self.fuel.spend(UNITS_PER_PART)?;
        let made = match tree {
            Tree::Literal(value) => return Ok(Some(Cow::Borrowed(value))),
            Tree::Name(name) => {
                self.fuel.spend(name.len())?;
                return Ok(self.names.get(name).map(Cow::Borrowed));
            }
            Tree::Select(base, keys) => return self.select(base, keys),
            Tree::Call(Function::If, arguments) => return self.choose(arguments),
            Tree::Call(Function::Coalesce, arguments) => return self.first_present(arguments),
            Tree::Call(Function::Exists, arguments) => Some(self.exists(&arguments[0])?.into()),
            Tree::Call(function, arguments) => self.call(*function, arguments)?,
            Tree::List(items) => self.list(items)?,
            Tree::Object(entries) => self.object(entries)?,
            Tree::Not(inner) => self.truth(inner)?.map(|holds| Value::Bool(!holds)),
            Tree::All(demands) => self.settled_by(false, demands)?.map(Value::Bool),
            Tree::Any(options) => self.settled_by(true, options)?.map(Value::Bool),
            Tree::Compare(left, operator, right) => self.compare(left, *operator, right)?.map(Value::Bool),
            Tree::Arithmetic(first, terms) => self.calculate(first, terms)?,
        };
        Ok(made.map(Cow::Owned))
    }

    fn select(&self, base: &'a Tree, keys: &'a [Tree]) -> Evaluated<Cow<'a, Value>> {
        let Some(whole) = self.value(base)? else { return Ok(None) };
        Ok(match whole {
            Cow::Borrowed(whole) => self.follow(whole, keys)?.map(Cow::Borrowed),
            Cow::Owned(whole) => match self.follow(&whole, keys)? {
                Some(part) => Some(Cow::Owned(self.fuel.copy(part)?)),
                None => None,
            },
        })
    }

    fn follow<'v>(&self, mut value: &'v Value, keys: &'a [Tree]) -> Evaluated<&'v Value> {
        for key in keys {
            let Some(key) = self.value(key)? else { return Ok(None) };
            self.fuel.spend(key.as_str().map_or(0, str::len))?;
            check_key(Types::of(value), Types::of(&key)).map_err(Failure::WrongType)?;
            let Some(part) = part_of(value, &key) else { return Ok(None) };
            value = part;
        }
        Ok(Some(value))
    }

    /// Only the branch that is taken is evaluated, so that a condition can guard it.
    fn choose(&self, arguments: &'a [Tree]) -> Evaluated<Cow<'a, Value>> {
        match self.truth(&arguments[0])? {
            Some(true) => self.value(&arguments[1]),
            Some(false) => self.value(&arguments[2]),
            None => Ok(None),
        }
    }

    fn first_present(&self, options: &'a [Tree]) -> Evaluated<Cow<'a, Value>> {
        for option in options {
            if let Some(value) = self.value(option)?
                && !value.is_null()
            {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    fn exists(&self, tree: &'a Tree) -> Result<bool, Failure> {
        let (tree, wanted) = match tree {
            Tree::Call(function, inner) if let Some(wanted) = function.type_that_exists_asks_for() => {
                (&inner[0], wanted)
            }
            _ => (tree, Types::PRESENT),
        };
        Ok(self.value(tree)?.is_some_and(|value| Types::of(&value).overlaps(wanted)))
    }

    fn call(&self, function: Function, trees: &'a [Tree]) -> Evaluated<Value> {
        let mut values = Vec::new();
        for (index, tree) in trees.iter().enumerate() {
            let value = self.value(tree)?;
            let types = value.as_deref().map_or(Types::MISSING, Types::of);
            function.check_argument(index, types).map_err(Failure::WrongType)?;
            values.push(value);
        }
        let arguments: Vec<&Value> = values.iter().flatten().map(|value| &**value).collect();
        let lacks_one = arguments.len() < trees.len();
        let is_missing = match self.mode {
            Mode::Plain => lacks_one && function.term_types().is_none(),
            Mode::Doubting => lacks_one || doubt::has_gap(function, &arguments, self.fuel)?,
        };
        if is_missing { Ok(None) } else { functions::apply(function, &arguments, self.fuel) }
    }

    /// An item of a list or a field of an object. `None` makes the whole missing.
    fn member(&self, tree: &'a Tree) -> Evaluated<Value> {
        let value = self.owned(tree)?;
        Ok(match self.mode {
            Mode::Plain => Some(value.unwrap_or_default()),
            Mode::Doubting => value.filter(|value| !value.is_null() || tree.is_constant()),
        })
    }

    fn list(&self, trees: &'a [Tree]) -> Evaluated<Value> {
        self.fuel.spend_on_items(trees.len())?;
        let mut items = Vec::new();
        for tree in trees {
            let Some(item) = self.member(tree)? else { return Ok(None) };
            items.push(item);
        }
        Ok(Some(items.into()))
    }

    fn object(&self, entries: &'a [(String, Tree)]) -> Evaluated<Value> {
        self.fuel.spend_on_items(entries.len())?;
        let mut fields = Map::new();
        for (key, tree) in entries {
            self.fuel.spend(key.len())?;
            let Some(field) = self.member(tree)? else { return Ok(None) };
            fields.insert(key.clone(), field);
        }
        Ok(Some(fields.into()))
    }

    /// `AND` is settled by a part that is false, and `OR` by one that is true, whatever doubt there is of the others.
    fn settled_by(&self, deciding: bool, parts: &'a [Tree]) -> Evaluated<bool> {
        let mut unsettled = Ok(Some(!deciding));
        for part in parts {
            match self.truth(part) {
                Ok(Some(truth)) if truth == deciding => return Ok(Some(deciding)),
                Ok(Some(_)) => {}
                Ok(None) => unsettled = unsettled.and(Ok(None)),
                Err(failure @ Failure::WrongType(_)) if self.mode == Mode::Doubting => unsettled = Err(failure),
                Err(failure) => return Err(failure),
            }
        }
        unsettled
    }

    fn compare(&self, left_tree: &'a Tree, operator: Comparison, right_tree: &'a Tree) -> Evaluated<bool> {
        let left = self.value(left_tree)?;
        let right = self.value(right_tree)?;
        let (Some(left), Some(right)) = (left, right) else {
            return Ok(if self.mode == Mode::Plain { Some(false) } else { None });
        };
        operator.check(Types::of(&left), Types::of(&right)).map_err(Failure::WrongType)?;
        if self.mode == Mode::Doubting {
            let left = doubt::Side { value: &left, is_constant: left_tree.is_constant() };
            let right = doubt::Side { value: &right, is_constant: right_tree.is_constant() };
            if !doubt::can_compare(left, operator, right, self.fuel)? {
                return Ok(None);
            }
        }
        Ok(Some(compare(&left, operator, &right, self.fuel)?))
    }

    fn calculate(&self, first: &'a Tree, terms: &'a [(Sign, Tree)]) -> Evaluated<Value> {
        let mut total = self.owned(first)?;
        for (sign, term) in terms {
            let Some(left) = total else { return Ok(None) };
            let Some(right) = self.owned(term)? else { return Ok(None) };
            sign.check(Types::of(&left), Types::of(&right)).map_err(Failure::WrongType)?;
            total = arithmetic(left, *sign, right);
        }
        Ok(total)
    }
}

/// A negative index counts from the end.
fn part_of<'a>(whole: &'a Value, key: &Value) -> Option<&'a Value> {
    let index = match (whole, key) {
        (Value::Object(fields), Value::String(key)) => return fields.get(key),
        (_, Value::String(digits)) => digits.parse().ok()?,
        (_, number) => as_whole_number(number)?,
    };
    let items = whole.as_array()?;
    let index = if index < 0 { index + items.len() as i64 } else { index };
    items.get(usize::try_from(index).ok()?)
}
