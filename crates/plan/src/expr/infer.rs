//! The shape of an expression's value, before any run. An error says which part makes no sense for any value that
//! could be there.

use serde_json::Value;

use super::signatures::{Function, ORDERED, check_key};
use super::{Comparison, Tree};
use crate::{Shape, Types};

type ShapeOf<'a> = &'a dyn Fn(&str) -> Shape;

pub(super) fn shape(tree: &Tree, names: ShapeOf) -> Result<Shape, String> {
    let shapes = |trees: &[Tree]| trees.iter().map(|tree| shape(tree, names)).collect::<Result<Vec<_>, _>>();
    Ok(match tree {
        Tree::Literal(value) => Shape::literal(value),
        Tree::Name(name) => names(name),
        Tree::List(items) => Shape::list_of(Shape::any_of(&shapes(items)?)),
        Tree::Object(entries) => {
            let mut fields = Vec::new();
            for (key, value) in entries {
                fields.push((key, shape(value, names)?));
            }
            Shape::fields(fields)
        }
        Tree::Select(base, keys) => {
            let mut part = shape(base, names)?;
            for key in keys {
                part = select(&part, key, names)?;
            }
            part
        }
        Tree::Call(Function::Exists, arguments) => {
            match &arguments[0] {
                Tree::Call(function, inner) if function.type_that_exists_asks_for().is_some() => shapes(inner)?,
                _ => shapes(arguments)?,
            };
            Types::BOOLEAN.into()
        }
        Tree::Call(function, arguments) => call(*function, &shapes(arguments)?)?,
        Tree::Not(inner) => {
            shape(inner, names)?;
            Types::BOOLEAN.into()
        }
        Tree::All(parts) | Tree::Any(parts) => {
            shapes(parts)?;
            Types::BOOLEAN.into()
        }
        Tree::Compare(left, operator, right) => {
            check_comparison(&shape(left, names)?, *operator, &shape(right, names)?)?;
            Types::BOOLEAN.into()
        }
        Tree::Arithmetic(first, terms) => {
            let mut total = shape(first, names)?.types();
            for (sign, term) in terms {
                total = sign.check(total, shape(term, names)?.types())?;
            }
            total.or(Types::MISSING).into()
        }
    })
}

fn select(whole: &Shape, key: &Tree, names: ShapeOf) -> Result<Shape, String> {
    let types = whole.types();
    let key_types = shape(key, names)?.types();
    check_key(types, key_types)?;
    let part = match key {
        Tree::Literal(Value::String(name)) if name.parse::<i64>().is_err() => {
            if types.is_never(Types::OBJECT) {
                return Err(format!("{types} has no field `{name}`"));
            }
            if types == Types::OBJECT {
                return Ok(whole.field(name));
            }
            whole.field(name)
        }
        _ if types.is_never(Types::LIST.or(Types::OBJECT)) => return Err(format!("{types} has no fields or items")),
        _ if types.present() == Types::LIST || key_types.present() == Types::NUMBER => whole.items(),
        _ => Shape::Unknown,
    };
    Ok(part.or_missing())
}

fn check_comparison(left: &Shape, operator: Comparison, right: &Shape) -> Result<(), String> {
    operator.check(left.types(), right.types())?;
    let (sought, among) = match operator {
        Comparison::Equal | Comparison::NotEqual => (left.types(), right.types()),
        Comparison::In | Comparison::NotIn if right.types().present() == Types::LIST => {
            (left.types(), right.items().types())
        }
        Comparison::Contains if left.types().present() == Types::LIST => (right.types(), left.items().types()),
        _ => return Ok(()),
    };
    if sought.is_never(among) && among.is_never(sought) {
        return Err(format!("`{operator}` compares {sought} with {among}, which are never equal"));
    }
    Ok(())
}

fn call(function: Function, arguments: &[Shape]) -> Result<Shape, String> {
    for (index, argument) in arguments.iter().enumerate() {
        function.check_argument(index, argument.types())?;
    }
    let result: Shape = match function {
        Function::If => return Ok(Shape::any_of(&arguments[1..])),
        Function::Exists => return Ok(Types::BOOLEAN.into()),
        Function::Coalesce => Shape::any_of(arguments),
        Function::Sum | Function::Min | Function::Max | Function::Merge => terms(function, arguments)?.into(),
        Function::Abs | Function::Len | Function::Number | Function::Round => Types::NUMBER.into(),
        Function::Join | Function::Lower | Function::Text | Function::Trim | Function::Upper => Types::TEXT.into(),
        Function::Like => Types::BOOLEAN.into(),
        Function::Pick | Function::Zip => Types::OBJECT.into(),
        Function::Compact | Function::Unseen => Shape::list_of(arguments[0].items()),
        Function::Chunks => Shape::list_of(Shape::list_of(arguments[0].items())),
        Function::Keys => Shape::list_of(Types::TEXT.into()),
        Function::Pluck => Shape::list_of(pluck(&arguments[0].items(), &arguments[1])),
        Function::Flatten | Function::Values => Types::LIST.into(),
    };
    let is_always_there = |argument: &Shape| argument.types().present() == argument.types();
    // These have no value for some arguments, such as an empty list or text that is no number.
    let is_partial = matches!(function, Function::Number | Function::Min | Function::Max);
    Ok(if !is_partial && arguments.iter().all(is_always_there) { result } else { result.or_missing() })
}

fn pluck(item: &Shape, key: &Shape) -> Shape {
    match key.only_value() {
        Some(Value::String(name)) if item.types() == Types::OBJECT => item.field(name),
        Some(Value::String(name)) => item.field(name).or_null(),
        _ => Shape::Unknown,
    }
}

/// The types of the result of a function that opens its lists.
fn terms(function: Function, arguments: &[Shape]) -> Result<Types, String> {
    let takes = function.term_types().unwrap_or(ORDERED);
    let mut common = takes;
    for argument in arguments {
        let mut types = argument.types().without(Types::LIST);
        if argument.types().overlaps(Types::LIST) {
            types = types.or(argument.items().types());
        }
        common = function.check_term(common, types)?;
    }
    // An argument that narrows the others may be absent in a run.
    let is_narrowed_for_sure = arguments.iter().any(|argument| argument.types() == common);
    Ok(if is_narrowed_for_sure { common } else { takes })
}
