//! Admitting runs, so that one id makes one run. Triggers, schedules, children and replays all come through here.

use std::sync::Arc;

use quorate_bus::Bus;
use quorate_flow::labels::{check_tenant_of_visitor, id_for_tenant, labels_of, tenant_of};
use quorate_flow::{budget, check_input, concurrency_key, conversation};
use quorate_plan::{Plan, Provenance, canonical, digest};
use quorate_wire::{
    Admission, Ancestry, Budget, Closure, Code, Data, Error as Refusal, FirstRun, Key, Labels, Parallelism, Parent,
    Priority, Run, RunId, Status, TENANT,
};
use serde_json::Value;

use crate::{Archive, CapStore, Committed, Deployed, Journal, LiveOptions, MemoryId, Result};

/// The inner error is an answer: what was asked for cannot be done, and asking again will not help.
pub type Refusable<T> = Result<std::result::Result<T, Refusal>>;

/// Where a run comes from. What is left out is made from the run's id.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    pub correlation_id: Option<String>,
    pub causation_id: Option<String>,
    pub traceparent: Option<String>,
    pub parent: Option<Parent>,
    pub replay_of: Option<RunId>,
    pub undoes: Option<Status>,
    pub initiator: Option<String>,
    /// The digest of a visitor's id.
    pub visitor: Option<String>,
    pub ancestry: Option<Box<Ancestry>>,
    pub batch: Option<RunId>,
    /// Its calls to models are to go through batch APIs.
    pub is_batched: bool,
    /// If that was before now.
    pub asked_at_ms: Option<u64>,
    /// The broker has accepted its trigger, so it can no longer be refused for lack of room.
    pub was_accepted: bool,
    /// Those of its ancestors.
    pub budgets: Vec<Budget>,
    pub parallelism: Vec<Parallelism>,
    /// These two prevail over the contract's.
    pub labels: Labels,
    pub priority: Option<Priority>,
}

impl Origin {
    pub fn caused_by(run: &Run, causation_id: String) -> Self {
        Self {
            correlation_id: Some(run.correlation_id.clone()),
            causation_id: Some(causation_id),
            traceparent: Some(run.traceparent.clone()),
            initiator: run.initiator.clone(),
            visitor: run.visitor.clone(),
            ancestry: run.ancestry.clone(),
            is_batched: run.is_batched(),
            asked_at_ms: Some(run.first_asked_at_ms()),
            labels: run.labels.clone(),
            priority: run.is_urgent().then_some(Priority::Urgent),
            ..Self::default()
        }
    }
}

#[derive(Clone, Debug)]
pub struct Admitted {
    /// For a message that answers a question in a conversation, that of the run which asked.
    pub id: RunId,
    /// `false` if its key had made a run before, or it was such an answer.
    pub is_new: bool,
}

impl Deployed {
    /// Checks an input. Returns it with the id of its run, if the contract has an idempotency key.
    pub fn accept(&self, input: Value) -> std::result::Result<(Data, Option<RunId>), Refusal> {
        let input = Data::within_limits(input)
            .map_err(|excess| Refusal::fatal(Code::ValueTooLarge, format!("the input {excess}")))?;
        let id = check_input(&self.plan, input.value())?;
        Ok((input, id))
    }

    /// The conversation that a run of this input would be a turn of.
    pub fn conversation_of(&self, input: &Value, origin: &Origin) -> Option<String> {
        self.plan.conversation().filter(|_| origin.undoes.is_none())?;
        let is_released = self.released && !origin.ancestry.as_ref().is_some_and(|ancestry| ancestry.has_draft);
        let id = conversation::id_in(input)?;
        let tenant = tenant_of(&self.plan, input, &origin.labels);
        let visitor = origin.visitor.as_deref();
        Some(
            MemoryId::of_conversation(&id, &self.plan.workflow.id, is_released, visitor, tenant.as_deref()).to_string(),
        )
    }
}

pub struct Admissions {
    pub(crate) bus: Bus,
    pub(crate) options: LiveOptions,
    pub(crate) archive: Arc<Archive>,
    pub(crate) journal: Arc<Journal>,
    pub(crate) caps: Arc<CapStore>,
}

/// What came of asking for a run.
pub(crate) struct Creation {
    pub answer: std::result::Result<Admitted, Refusal>,
    /// That of the run under the id, if it is in the journal.
    pub admission: Option<Admission>,
}

fn labels_for(plan: &Plan, input: &Data, origin: &Origin) -> std::result::Result<Labels, Refusal> {
    // No label of a later version may keep a write from being undone.
    if origin.undoes.is_some() {
        return Ok(origin.labels.clone());
    }
    if origin.visitor.is_some() {
        check_tenant_of_visitor(plan, &origin.labels)?;
    }
    labels_of(plan, input.value(), &origin.labels)
}

fn check_provenance(plan: &Plan, run: &Run) -> std::result::Result<(), Refusal> {
    let lack = match plan.provenance {
        Some(Provenance::Initiator) if run.initiator.as_ref().is_none_or(|name| name.trim().is_empty()) => {
            "is started by a `human-command`, so it needs an initiator: a key, `--as`, an event's attribute `initiator`, or the header `ce-initiator`"
        }
        Some(Provenance::AnsweredRun) if run.answers.is_none() => {
            "is started by a `callback`, so its causation id or its correlation id must be the id of the run that it answers"
        }
        _ => return Ok(()),
    };
    Err(Refusal::fatal(Code::InputInvalid, format!("{} {lack}", plan.workflow.id)))
}

/// An id may be asked for again, but only with the input that it had.
fn answer(id: &RunId, is_same_input: bool, is_new: bool) -> std::result::Result<Admitted, Refusal> {
    if is_same_input {
        return Ok(Admitted { id: id.clone(), is_new });
    }
    Err(Refusal::fatal(Code::IdempotencyConflict, format!("its key made the run {id}, which had other input")))
}

impl Admissions {
    /// The run that a key names, now that the tenant is known. `id` is the one that it names for no tenant.
    ///
    /// A key that was used for no tenant stays taken if the contract has since gained the label, or if the input is the same.
    pub async fn id_within_tenant(&self, plan: &Plan, id: RunId, input: &Data, given: &Labels) -> Result<RunId> {
        let Some(tenant) = tenant_of(plan, input.value(), given) else { return Ok(id) };
        let own = id_for_tenant(&id, &tenant);
        let Some(earlier_digest) = Box::pin(self.input_digest_of(&id)).await? else { return Ok(own) };
        let is_taken = plan.labels.contains_key(TENANT) || earlier_digest == digest(canonical(input.value()));
        Ok(if is_taken && !self.journal.was_admitted(&own).await? { id } else { own })
    }

    /// In this order, since a run has its closure before it leaves the journal.
    async fn input_digest_of(&self, id: &RunId) -> Result<Option<String>> {
        match self.journal.admission(id).await? {
            Some(admission) => Ok(Some(admission.input_digest)),
            None => Ok(self.archive.closure(id).await?.map(|closure| closure.input_digest)),
        }
    }

    /// Commits the admission of this id, unless there has been one.
    pub(crate) async fn create_run(
        &self,
        deployed: &Deployed,
        id: &RunId,
        input: Data,
        origin: Origin,
    ) -> Result<Creation> {
        let input_digest = digest(canonical(input.value()));
        let closed = |closure: Closure| Creation {
            answer: answer(id, closure.input_digest == input_digest, false),
            admission: None,
        };
        if let Some(closure) = self.archive.closure(id).await? {
            return Ok(closed(closure));
        }
        self.check_room(id, &origin).await?;
        let first = match &origin.replay_of {
            Some(earlier) => Box::pin(self.first_of(earlier)).await?,
            None => None,
        };
        let answers = match deployed.plan.provenance {
            Some(Provenance::AnsweredRun) => Box::pin(self.answered_run(&origin)).await?,
            _ => None,
        };
        let refused = |refusal| Ok(Creation { answer: Err(refusal), admission: None });
        let run = match self.new_run(deployed, id, &input, origin) {
            Ok(run) => Run { first, answers, ..run },
            Err(refusal) => return refused(refusal),
        };
        // What a replay does again was admitted once.
        if run.replay_of.is_none()
            && let Err(refusal) = check_provenance(&deployed.plan, &run)
        {
            return refused(refusal);
        }
        if let Some(refusal) = self.caps.in_the_way_of(&run).and_then(|cap| cap.refusal())
            && !self.journal.was_admitted(id).await?
        {
            return refused(refusal);
        }
        let version = deployed.plan.workflow.version.to_string();
        let proposal = Admission { run, version, input, input_digest: input_digest.clone() };
        let Committed { record: admission, won } = self.journal.create(id, &Key::Admission, proposal).await?;
        // An earlier run may have left the journal between the first read and the write.
        if let Some(closure) = self.archive.closure(id).await? {
            // The rest is left to the ledger, which knows what it has copied.
            self.bus.broker.purge(&self.bus.subjects.journal(id, Key::Admission)).await?;
            return Ok(closed(closure));
        }
        if won {
            self.journal
                .observe(|observer| observer.committed(&admission.run, &Key::Admission, &admission.clone().into()));
        }
        Ok(Creation { answer: answer(id, admission.input_digest == input_digest, won), admission: Some(admission) })
    }

    /// What little room there is goes to the work that has been promised.
    async fn check_room(&self, id: &RunId, origin: &Origin) -> Result<()> {
        let Some(trouble) = self.bus.broker.room().trouble() else { return Ok(()) };
        let is_promised = origin.was_accepted || origin.parent.is_some() || origin.undoes.is_some();
        if is_promised || self.journal.holds(id, &Key::Admission).await? {
            return Ok(());
        }
        Err(quorate_bus::Error::Unavailable(trouble.to_owned()).into())
    }

    /// The run that its causation id or its correlation id names. A child answers its parent.
    async fn answered_run(&self, origin: &Origin) -> Result<Option<RunId>> {
        if let Some(earlier) = &origin.replay_of {
            let admission = self.journal.read_archived::<Admission>(earlier, &Key::Admission).await?;
            return Ok(admission.and_then(|admission| admission.run.answers));
        }
        let named = origin.causation_id.iter().chain(&origin.correlation_id).filter_map(|id| RunId::parse(id));
        for id in origin.parent.iter().map(|parent| parent.run.clone()).chain(named).collect::<Vec<_>>() {
            if self.journal.was_admitted(&id).await? {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }

    async fn first_of(&self, earlier: &RunId) -> Result<Option<FirstRun>> {
        let admission = self.journal.read_archived::<Admission>(earlier, &Key::Admission).await?;
        Ok(admission.map(|Admission { run, .. }| {
            run.first.unwrap_or(FirstRun { id: run.id, started_at_ms: run.started_at_ms })
        }))
    }

    fn new_run(
        &self,
        deployed: &Deployed,
        id: &RunId,
        input: &Data,
        origin: Origin,
    ) -> std::result::Result<Run, Refusal> {
        let plan = &deployed.plan;
        let now_ms = self.bus.now_ms();
        let depth = origin.parent.as_ref().map_or(0, |parent| parent.depth);
        let conversation = deployed.conversation_of(input.value(), &origin);
        let labels = labels_for(plan, input, &origin)?;
        let is_urgent = origin.priority.map_or(plan.is_urgent, |priority| priority == Priority::Urgent);
        let mut budgets = origin.budgets;
        budgets.extend(budget(plan, id, origin.batch.as_ref(), depth));
        let mut parallelism = origin.parallelism;
        parallelism.extend(plan.max_concurrency.map(|limit| Parallelism { owner: id.clone(), limit: limit.get() }));
        Ok(Run {
            id: id.clone(),
            workflow_id: plan.workflow.id.clone(),
            plan_hash: deployed.hash.to_string(),
            correlation_id: origin.correlation_id.unwrap_or_else(|| id.to_string()),
            causation_id: origin.causation_id.unwrap_or_else(|| id.event_id("trigger")),
            traceparent: origin.traceparent.unwrap_or_else(|| id.traceparent()),
            started_at_ms: now_ms,
            kept_until_ms: now_ms + self.options.get().journal_retention.as_millis() as u64,
            released: deployed.released,
            budgets,
            parallelism,
            initiator: origin.initiator,
            visitor: origin.visitor,
            ancestry: origin.ancestry,
            is_batched: origin.is_batched.then_some(true),
            undoes: origin.undoes.map(Into::into),
            parent: origin.parent,
            concurrency_key: concurrency_key(plan, input.value())?,
            replay_of: origin.replay_of,
            first: None,
            answers: None,
            asked_at_ms: origin.asked_at_ms,
            conversation,
            labels,
            is_urgent: is_urgent.then_some(true),
        })
    }
}
