//! A graph with cycles, walked in rounds: all the stations that edges have led to run side by side.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::Refusal;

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
    fn joins_after(&self, member: usize) -> impl Iterator<Item = usize> {
        (0..self.stations.len()).filter(move |join| self.stations[*join].waits_for.contains(&member))
    }

    /// Whether a member that the join lacks can still be reached, other than through the join itself.
    fn may_get_more(&self, join: usize, state: &State) -> bool {
        let (mut unseen, mut seen): (Vec<usize>, _) =
            (state.active.iter().chain(state.arrived.keys()).copied().collect(), BTreeSet::from([join]));
        while let Some(station) = unseen.pop() {
            if seen.insert(station) {
                unseen.extend(self.stations[station].edges.iter().map(|edge| edge.to).chain(self.joins_after(station)));
            }
        }
        self.stations[join]
            .waits_for
            .iter()
            .any(|it| *it != join && seen.contains(it) && !state.arrived[&join].contains(it))
    }

    pub(super) fn step(&self, state: &Value, outputs: &[Value]) -> Result<Value, Refusal> {
        let mut state = State::deserialize(state).unwrap_or_default();
        for (place, output) in std::mem::take(&mut state.active).into_iter().zip(outputs) {
            let (station, text) = (&self.stations[place], crate::expr::text(output));
            *state.visits.entry(place).or_default() += 1;
            state.prior_steps.push(output.clone());
            state.graph_state.extend(station.sets.iter().map(|key| (key.clone(), output.clone())));
            let taken = station.edges.iter().filter(|edge| edge.on.as_ref().is_none_or(|on| on == text.trim()));
            state.active.extend(taken.map(|edge| edge.to).filter(|to| self.stations[*to].waits_for.is_empty()));
            self.joins_after(place).for_each(|join| _ = state.arrived.entry(join).or_default().insert(place));
        }
        let mut due: Vec<usize> =
            state.arrived.keys().copied().filter(|join| !self.may_get_more(*join, &state)).collect();
        // Joins that wait for each other take turns.
        due.extend(state.arrived.keys().next().filter(|_| due.is_empty() && state.active.is_empty()));
        state.arrived.retain(|join, _| !due.contains(join));
        state.active.extend(due);
        let mut visits = state.visits.clone();
        for &place in &state.active {
            if *visits.entry(place).and_modify(|count| *count += 1).or_insert(1) > self.max_visits {
                let message = format!("`{}` would run more than {} times", self.stations[place].id, self.max_visits);
                return Err(("MAX_ITERATIONS_EXCEEDED", message));
            }
        }
        Ok(json!(state))
    }
}
