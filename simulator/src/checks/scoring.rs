//! The children that score runs, against the sample that their contracts ask for.

use quorate_flow::scoring_of;

use super::{Checks, Promise};

impl Checks<'_> {
    pub(super) fn scoring(&self) {
        let originals =
            self.runs.iter().map(|(_, history)| &history.admission.run).filter(|run| run.replay_of.is_none());
        let scored: Vec<_> = originals.filter_map(|run| run.scored_run()).collect();
        for (plan, history) in &self.runs {
            let id = &history.admission.run.id;
            let wanted = usize::from(history.outcome().is_some_and(|outcome| scoring_of(plan, outcome).is_some()));
            let found = scored.iter().filter(|run| **run == id).count();
            if found != wanted {
                self.fail(Promise::Delivery, id, format_args!("it was scored {found} times, and not {wanted}"));
            }
        }
    }
}
