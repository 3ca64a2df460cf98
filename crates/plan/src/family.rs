//! The families of figures that a contract can demand of its runs.

use serde::{Deserialize, Serialize};

use crate::{OutputContract, Plan};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Family {
    Retrieval,
    Groundedness,
    Cost,
    RiskAlignment,
    UserTrust,
}

impl Family {
    /// The name of the scorer that supplies [`Self::Groundedness`].
    pub const SCORER: &str = "groundedness";

    /// What the plan would need in order to supply it, if it cannot.
    pub fn lack_in(self, plan: &Plan) -> Option<&'static str> {
        let mut steps = plan.steps();
        let mut scorers = plan.scoring.iter().flat_map(|scoring| &scoring.scorers);
        let is_response = |subject: &str| subject == OutputContract::RESPONSE_FINALIZED;
        let (is_supplied, lack) = match self {
            Self::Retrieval => {
                (steps.any(|step| step.retrievals().next().is_some()), "a step that searches `knowledge`")
            }
            Self::Groundedness => (
                scorers.any(|scorer| scorer["name"] == Self::SCORER),
                "a scorer with `name: groundedness` under `scoring`",
            ),
            Self::Cost => {
                (steps.any(|step| step.agent().is_some()) || plan.calls().next().is_some(), "an agent's step")
            }
            Self::RiskAlignment => {
                (steps.any(|step| step.gates().next().is_some()), "a gate in `approval_requirements`")
            }
            Self::UserTrust => (
                plan.output.events.iter().any(|event| is_response(&event.subject)),
                "`response_finalized` among its `emitted_events`",
            ),
        };
        (!is_supplied).then_some(lack)
    }
}
