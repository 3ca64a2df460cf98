//! Pure computations that are too much for an expression. Whoever moves a token does them, so they cost no message.

mod expectation;
mod records;
mod reduction;
mod view;
mod walk;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Names, PREVIOUS, Read};
pub use expectation::{Expectation, Judged, Selector, Test};
pub use records::{OnEmpty, Settlement};
pub use reduction::Grouping;
pub use view::{Path, Seed, View};
pub use walk::{Edge, Station, Walk};

/// Besides `previous`, they read the names that they hold.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    /// Makes records of a row, or of a list of rows.
    Records,
    /// Joins lists of records by lineage. A record needs one list of each group.
    Meet(Vec<Vec<String>>),
    /// Puts null in place of the records that go no further.
    Live,
    /// What a step is given of one record.
    View(View),
    /// Adds to records what a map gave for each.
    Settle(Settlement),
    /// Batches what a map gave for records.
    Group {
        records: String,
        by: Grouping,
    },
    /// Makes records of what a map gave for each batch.
    Ungroup {
        settlement: Settlement,
        screened: String,
        groups: String,
    },
    /// A run's result, from the lists that nothing else reads.
    Tally(Vec<String>),
    Expect(Vec<Expectation>),
    /// Takes the outputs of a walk's active stations, and gives its next state.
    Walk {
        walk: Walk,
        state: String,
    },
}

/// A code and a message.
pub type Refusal = (&'static str, String);

impl Operation {
    pub fn reads(&self) -> Vec<Read> {
        let names: Vec<&String> = match self {
            Self::Records | Self::Live | Self::View(_) => vec![],
            Self::Meet(groups) => groups.iter().flatten().collect(),
            Self::Settle(Settlement { records, .. }) | Self::Group { records, .. } => vec![records],
            Self::Ungroup { settlement, screened, groups } => vec![&settlement.records, screened, groups],
            Self::Tally(names) => names.iter().collect(),
            Self::Expect(rules) => rules.iter().filter_map(Expectation::judged_in).collect(),
            Self::Walk { state, .. } => vec![state],
        };
        names.into_iter().map(String::as_str).chain([PREVIOUS]).map(Read::whole).collect()
    }

    pub fn apply(&self, names: &dyn Names, run_id: &str) -> Result<Value, Refusal> {
        let get = |name: &str| names.get(name).unwrap_or(&Value::Null);
        let (previous, set) = (get(PREVIOUS), |name: &String| records::read(get(name)));
        Ok(match self {
            Self::Records => records::write(records::of_rows(previous)),
            Self::Meet(groups) => {
                let groups = groups.iter().filter_map(|group| group.iter().map(set).reduce(records::unite));
                records::write(groups.reduce(records::meet).unwrap_or_default())
            }
            Self::Live => list(previous).iter().map(|it| it.get("fate").is_none().then(|| it.clone())).collect(),
            Self::View(view) => view.of(&previous["content"], run_id)?,
            Self::Settle(it) => records::write(it.settle(set(&it.records), list(previous))?),
            Self::Group { records, by } => by.group(&set(records), list(previous)),
            Self::Ungroup { settlement: it, screened, groups } => {
                records::write(it.ungroup(set(&it.records), list(get(screened)), list(get(groups)), list(previous))?)
            }
            Self::Tally(names) => records::tally(names.iter().map(set)),
            Self::Expect(rules) => expectation::verdict(rules, previous, names),
            Self::Walk { walk, state } => walk.step(get(state), list(previous))?,
        })
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
