//! What a child takes over from the runs above it, and which children they may not start.

use quorate_plan::{Plan, Step};
use quorate_wire::{Ancestry, Code, Error, Run};

/// Whether the run or one of its ancestors is.
pub fn is_high_impact(plan: &Plan, run: &Run) -> bool {
    plan.is_high_impact || run.ancestry.as_ref().is_some_and(|ancestry| ancestry.is_high_impact)
}

/// The ancestry of the child that this step of the run starts.
pub fn ancestry_of_child(plan: &Plan, run: &Run, step: &Step) -> Ancestry {
    let own = run.ancestry.as_deref().cloned().unwrap_or_default();
    let needs_gates = plan.is_high_impact || own.needs_gates;
    Ancestry {
        is_high_impact: is_high_impact(plan, run),
        needs_gates: needs_gates && plan.ungated_steps().iter().any(|ungated| ungated.id == step.id),
        has_draft: own.has_draft || !run.released,
        root_workflow: Some(run.root_workflow().to_owned()),
        has_key: own.has_key || plan.idempotency_key.is_some(),
        part_of: step.inline_plan().map(|_| run.workflow_id.clone()),
        scored_run: None,
    }
}

/// That of the child which scores the run. It writes nothing, and so needs no gates.
pub fn ancestry_of_scoring(run: &Run) -> Ancestry {
    Ancestry {
        has_draft: !run.released || run.ancestry.as_ref().is_some_and(|ancestry| ancestry.has_draft),
        root_workflow: Some(run.root_workflow().to_owned()),
        part_of: Some(run.workflow_id.clone()),
        scored_run: Some(run.id.clone()),
        ..Ancestry::default()
    }
}

/// A child is resolved only when it is called, so it need not be the one that `validate` saw.
pub fn check_child(child: &Plan, ancestry: &Ancestry, has_visitor: bool) -> Result<(), Error> {
    let id = &child.workflow.id;
    if ancestry.needs_gates
        && let Some(step) = child.ungated_writes().first()
    {
        let message =
            format!("this run is of high impact, and no gate stands before the write in `{}` of {id}", step.id);
        return Err(Error::fatal(Code::ApprovalRequired, message));
    }
    let is_shared_by_key = ancestry.has_key || child.idempotency_key.is_some();
    if has_visitor && is_shared_by_key && child.has_lasting_memory() {
        let message = format!("{id} has a memory, and an idempotency key would give its answer to other visitors");
        return Err(Error::fatal(Code::Forbidden, message));
    }
    Ok(())
}
