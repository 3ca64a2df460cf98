//! A graph with cycles, walked in rounds: all the stations that edges have led to run side by side.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::Refusal;
use crate::{Fuel, OutOfFuel};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Walk {
    pub stations: Vec<Station>,
    /// Of each station.
    pub max_visits: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Station {
    pub id: String,
    pub edges: Vec<Edge>,
    /// With any, it is a join: these start it, and edges do not.
    pub waits_for: Vec<usize>,
    /// The keys of `graph_state` that get its output.
    pub sets: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Edge {
    pub to: usize,
    /// It is taken only if the trimmed output is this text.
    pub on: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct State {
    active: Vec<usize>,
    /// Outputs, round by round.
    prior_steps: Vec<Value>,
    graph_state: Map<String, Value>,
    visits: BTreeMap<usize, u32>,
    /// For each join, the members that have ended since it last ran.
    arrived: BTreeMap<usize, BTreeSet<usize>>,
}

impl Walk {
    /// For each station, the joins that wait for it.
    fn joins_after(&self) -> Vec<Vec<usize>> {
        let mut joins = vec![Vec::new(); self.stations.len()];
        for (join, station) in self.stations.iter().enumerate() {
            for member in &station.waits_for {
                joins[*member].push(join);
            }
        }
        joins
    }

    /// Whether a member that the join lacks can still be reached, other than through the join itself.
    fn may_get_more(
        &self,
        join: usize,
        state: &State,
        joins_after: &[Vec<usize>],
        fuel: &Fuel,
    ) -> Result<bool, OutOfFuel> {
        let mut unseen: Vec<usize> = state.active.iter().chain(state.arrived.keys()).copied().collect();
        let mut seen = BTreeSet::from([join]);
        while let Some(station) = unseen.pop() {
            fuel.spend_on_items(1)?;
            if seen.insert(station) {
                unseen.extend(self.stations[station].edges.iter().map(|edge| edge.to));
                unseen.extend(&joins_after[station]);
            }
        }
        let may_come =
            |member: &usize| *member != join && seen.contains(member) && !state.arrived[&join].contains(member);
        Ok(self.stations[join].waits_for.iter().any(may_come))
    }

    pub(super) fn step(&self, state: &Value, outputs: &[Value], fuel: &Fuel) -> Result<Value, Refusal> {
        let mut state = State::deserialize(state).unwrap_or_default();
        let joins_after = self.joins_after();
        for (index, output) in std::mem::take(&mut state.active).into_iter().zip(outputs) {
            let station = &self.stations[index];
            fuel.spend_on_items(station.edges.len() + joins_after[index].len())?;
            *state.visits.entry(index).or_default() += 1;
            state.prior_steps.push(output.clone());
            for key in &station.sets {
                state.graph_state.insert(key.clone(), fuel.copy(output)?);
            }
            let text = crate::expr::text(output);
            let text = text.trim();
            let taken = station.edges.iter().filter(|edge| edge.on.as_ref().is_none_or(|on| on == text));
            state.active.extend(taken.map(|edge| edge.to).filter(|to| self.stations[*to].waits_for.is_empty()));
            for join in &joins_after[index] {
                state.arrived.entry(*join).or_default().insert(index);
            }
        }
        let mut due = Vec::new();
        for &join in state.arrived.keys() {
            if !self.may_get_more(join, &state, &joins_after, fuel)? {
                due.push(join);
            }
        }
        // Joins that wait for each other take turns.
        due.extend(state.arrived.keys().next().filter(|_| due.is_empty() && state.active.is_empty()));
        state.arrived.retain(|join, _| !due.contains(join));
        state.active.extend(due);
        let mut visits = state.visits.clone();
        for &index in &state.active {
            if *visits.entry(index).and_modify(|count| *count += 1).or_insert(1) > self.max_visits {
                let message = format!("`{}` would run more than {} times", self.stations[index].id, self.max_visits);
                return Err(("MAX_ITERATIONS_EXCEEDED", message));
            }
        }
        Ok(json!(state))
    }
}
