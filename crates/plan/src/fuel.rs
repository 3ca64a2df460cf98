//! The bound on the work of one expression, transform or operation. Work is counted and not timed, so that everyone
//! who repeats a computation comes to the same end.

use std::cell::Cell;

use serde_json::Value;

/// A unit is about the work, and the memory, of copying one byte of text.
const UNITS: usize = 256 << 20;
/// What one value costs, besides its text.
const UNITS_PER_VALUE: usize = 16;

/// Work is paid for before it is done.
pub struct Fuel(Cell<usize>);

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("it would take more work than the limit allows; give it smaller values")]
pub struct OutOfFuel;

impl Fuel {
    pub fn full() -> Self {
        Self(Cell::new(UNITS))
    }

    /// Once this has failed, nothing is left.
    pub fn spend(&self, units: usize) -> Result<(), OutOfFuel> {
        let left = self.0.get().checked_sub(units);
        self.0.set(left.unwrap_or(0));
        left.map(drop).ok_or(OutOfFuel)
    }

    /// Pays for making or visiting so many values, without their contents.
    pub fn spend_on_items(&self, count: usize) -> Result<(), OutOfFuel> {
        self.spend(count.saturating_mul(UNITS_PER_VALUE))
    }

    /// Pays for one pass over all of a value.
    pub fn spend_on(&self, value: &Value) -> Result<(), OutOfFuel> {
        self.spend(UNITS_PER_VALUE)?;
        match value {
            Value::String(text) => self.spend(text.len()),
            Value::Array(items) => items.iter().try_for_each(|item| self.spend_on(item)),
            Value::Object(fields) => self.spend_on_fields(fields),
            _ => Ok(()),
        }
    }

    pub fn spend_on_fields(&self, fields: &serde_json::Map<String, Value>) -> Result<(), OutOfFuel> {
        for (key, field) in fields {
            self.spend(key.len())?;
            self.spend_on(field)?;
        }
        Ok(())
    }

    pub fn copy(&self, value: &Value) -> Result<Value, OutOfFuel> {
        self.spend_on(value)?;
        Ok(value.clone())
    }
}
