//! The items of a map that wait for other items: subgoals, in an order in which each comes after those that it needs.

use std::collections::{BTreeMap, HashMap};

use quorate_plan::Fork;
use quorate_wire::{Data, Opening};
use serde_json::Value;

use super::each::ITEMS;

#[derive(Default)]
pub(super) struct Dependencies<'a> {
    items: &'a [Value],
    indexes: HashMap<&'a str, u32>,
}

impl<'a> Dependencies<'a> {
    /// Any other barrier has none.
    pub fn of(fork: &Fork, opening: &'a Opening) -> Self {
        let items = opening.token.scope.get(ITEMS).filter(|_| fork.has_dependent_items());
        let Some(items) = items.and_then(|items| items.value().as_array()) else { return Self::default() };
        let indexes = items.iter().zip(0..).filter_map(|(item, index)| Some((item["id"].as_str()?, index))).collect();
        Self { items, indexes }
    }

    /// The ids and the indexes of the items that it needs. What an earlier round gave is not among them.
    pub fn of_item(&self, index: u32) -> impl Iterator<Item = (&'a str, u32)> {
        let named = self.items.get(index as usize).and_then(|item| item["depends_on"].as_array());
        named.into_iter().flatten().filter_map(Value::as_str).filter_map(|id| Some((id, *self.indexes.get(id)?)))
    }

    pub fn first_dependant(&self) -> Option<u32> {
        (0..self.items.len() as u32).find(|index| self.of_item(*index).next().is_some())
    }
}

pub(super) fn with_inputs(mut item: Value, inputs: &BTreeMap<String, Data>) -> Value {
    if !inputs.is_empty() {
        item["inputs"] = inputs.iter().map(|(id, result)| (id, result.value().clone())).collect();
    }
    item
}
