//! Whether a value of one shape can ever be accepted by a schema.

use std::collections::HashSet;

use super::{Known, OtherFields, Shape, Types};
use crate::{Schema, canonical};

/// Why no value fits. `place` is the path of the part that does not.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Misfit {
    #[error("`{place}` is required, and no schema provides it")]
    Absent { place: String },
    #[error("`{place}` is always there, and is not allowed")]
    Forbidden { place: String },
    #[error("`{place}` is {given}, and must be {wanted}")]
    WrongType { place: String, given: Types, wanted: Types },
    #[error("`{place}` never has one of the values that are allowed")]
    WrongValue { place: String },
}

impl Shape {
    /// Passes if some value of this shape, which is called `name`, may fit the schema.
    pub fn check_can_fit(&self, name: &str, schema: &Schema) -> Result<(), Misfit> {
        check(&self.stored(), &Shape::of(Some(schema)), name)
    }
}

fn check(given: &Shape, wanted: &Shape, place: &str) -> Result<(), Misfit> {
    let (Shape::Known(given), Shape::Known(wanted)) = (given, wanted) else { return Ok(()) };
    let common = given.types.and(wanted.types);
    if common.overlaps(Types::MISSING.or(Types::NULL)) {
        return Ok(());
    }
    if given.types == Types::MISSING {
        return Err(Misfit::Absent { place: place.to_owned() });
    }
    if common == Types::NONE {
        return Err(Misfit::WrongType { place: place.to_owned(), given: given.types, wanted: wanted.types });
    }
    if let (Some(given), Some(wanted)) = (&given.options, &wanted.options) {
        let allowed: HashSet<String> = wanted.iter().map(canonical).collect();
        if !given.iter().any(|option| allowed.contains(&canonical(option))) {
            return Err(Misfit::WrongValue { place: place.to_owned() });
        }
    }
    match common {
        Types::OBJECT => check_fields(given, wanted, place),
        // An empty list would fit, but a list that can carry no item is a mistake all the same.
        Types::LIST if given.items.types() != Types::NONE => check(&given.items, &wanted.items, &format!("{place}[]")),
        _ => Ok(()),
    }
}

fn check_fields(given: &Known, wanted: &Known, place: &str) -> Result<(), Misfit> {
    let object = Shape::from(given.clone());
    for (name, field) in wanted.fields.iter() {
        check(&object.field(name), field, &format!("{place}.{name}"))?;
    }
    if wanted.other_fields == OtherFields::Forbidden {
        for (name, field) in given.fields.iter() {
            if !wanted.fields.contains_key(name) && !field.types().overlaps(Types::MISSING) {
                return Err(Misfit::Forbidden { place: format!("{place}.{name}") });
            }
        }
    }
    Ok(())
}
