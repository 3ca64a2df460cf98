//! Whether a value of one shape can ever be accepted by a schema.

use std::collections::HashSet;

use super::{Known, OtherFields, Shape, Types};
use crate::{Schema, canonical};

/// Why no value fits. `location` is the path of the part that does not.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Misfit {
    #[error("`{location}` is required, and no schema provides it")]
    Absent { location: String },
    #[error("`{location}` is always there, and is not allowed")]
    Forbidden { location: String },
    #[error("`{location}` is {given}, and must be {wanted}")]
    WrongType { location: String, given: Types, wanted: Types },
    #[error("`{location}` never has one of the values that are allowed")]
    WrongValue { location: String },
}

impl Shape {
    /// Passes if some value of this shape, which is called `name`, may fit the schema.
    pub fn check_can_fit(&self, name: &str, schema: &Schema) -> Result<(), Misfit> {
        check(&self.stored(), &Shape::of(Some(schema)), name)
    }
}

fn check(given: &Shape, wanted: &Shape, location: &str) -> Result<(), Misfit> {
    let (Shape::Known(given), Shape::Known(wanted)) = (given, wanted) else { return Ok(()) };
    let common = given.types.and(wanted.types);
    if common.overlaps(Types::MISSING.or(Types::NULL)) {
        return Ok(());
    }
    if given.types == Types::MISSING {
        return Err(Misfit::Absent { location: location.to_owned() });
    }
    if common == Types::NONE {
        return Err(Misfit::WrongType { location: location.to_owned(), given: given.types, wanted: wanted.types });
    }
    if let (Some(given), Some(wanted)) = (&given.options, &wanted.options) {
        let allowed: HashSet<String> = wanted.iter().map(canonical).collect();
        if !given.iter().any(|option| allowed.contains(&canonical(option))) {
            return Err(Misfit::WrongValue { location: location.to_owned() });
        }
    }
    match common {
        Types::OBJECT => check_fields(given, wanted, location),
        // An empty list would fit, but a list that can carry no item is a mistake all the same.
        Types::LIST if given.items.types() != Types::NONE => {
            check(&given.items, &wanted.items, &format!("{location}[]"))
        }
        _ => Ok(()),
    }
}

fn check_fields(given: &Known, wanted: &Known, location: &str) -> Result<(), Misfit> {
    let object = Shape::from(given.clone());
    for (name, field) in wanted.fields.iter() {
        check(&object.field(name), field, &format!("{location}.{name}"))?;
    }
    if wanted.other_fields == OtherFields::Forbidden {
        for (name, field) in given.fields.iter() {
            if !wanted.fields.contains_key(name) && !field.types().overlaps(Types::MISSING) {
                return Err(Misfit::Forbidden { location: format!("{location}.{name}") });
            }
        }
    }
    Ok(())
}
