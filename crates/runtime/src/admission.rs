//! Starting runs. Triggers, schedules, sub-workflows, replays and the command line all come through here.

use prost::Message as _;
use quorate_flow::{budget, check_input, concurrency_key, start};
use quorate_plan::{canonical, digest};
use quorate_wire::{
    Admission, Budget, Closure, Code, Data, Error as Refusal, FORMAT, Key, Message, Parallelism, Parent, Record, Run,
    RunId, Status, Trigger,
};
use serde_json::Value;

use crate::{Deployed, Result, Runtime};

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
    pub batch: Option<RunId>,
    /// Those of its ancestors.
    pub budgets: Vec<Budget>,
    pub parallelism: Vec<Parallelism>,
}

impl Origin {
    pub fn caused_by(run: &Run, causation_id: String) -> Self {
        Self {
            correlation_id: Some(run.correlation_id.clone()),
            causation_id: Some(causation_id),
            traceparent: Some(run.traceparent.clone()),
            initiator: run.initiator.clone(),
            ..Self::default()
        }
    }
}

#[derive(Clone, Debug)]
pub struct Admitted {
    pub id: RunId,
    /// `false` if its key had made a run before.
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
}

impl Runtime {
    /// `unnamed` is the run's id if the trigger has neither a key nor an id.
    pub async fn admit_trigger(&self, workflow_id: &str, trigger: Trigger, unnamed: RunId) -> Refusable<Admitted> {
        let accepted = self.resolve(workflow_id, trigger.version.as_deref()).await?;
        let (deployed, (input, keyed)) = match accepted.and_then(|it| it.accept(trigger.input).map(|input| (it, input)))
        {
            Ok(accepted) => accepted,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let id = keyed.unwrap_or_else(|| match &trigger.identity {
            Some((source, id)) => RunId::derive("event", workflow_id, &format!("{} {source} {id}", source.len())),
            None => unnamed,
        });
        let Trigger { correlation_id, causation_id, traceparent, initiator, .. } = trigger;
        self.admit(
            &deployed,
            id,
            input,
            Origin { correlation_id, causation_id, traceparent, initiator, ..Origin::default() },
        )
        .await
    }

    /// Starts the run of this id, unless there has been one. The input is one that [`Deployed::accept`] has passed.
    pub async fn admit(&self, deployed: &Deployed, id: RunId, input: Data, origin: Origin) -> Refusable<Admitted> {
        let input_digest = digest(canonical(input.value()));
        let known = |earlier_digest: &str| match earlier_digest == input_digest {
            true => Ok(Admitted { id: id.clone(), is_new: false }),
            false => Err(Refusal::fatal(
                Code::IdempotencyConflict,
                format!("its key made the run {id}, which had other input"),
            )),
        };
        if let Some(closure) = self.closure(&id).await? {
            return Ok(known(&closure.input_digest));
        }
        let concurrency_key = match concurrency_key(&deployed.plan, input.value()) {
            Ok(key) => key,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let (now_ms, workflow) = (self.now_ms(), &deployed.plan.workflow);
        let depth = origin.parent.as_ref().map_or(0, |parent| parent.depth);
        let own_parallelism =
            deployed.plan.max_concurrency.map(|it| Parallelism { owner: id.clone(), limit: it.get() });
        let run = Run {
            workflow_id: workflow.id.clone(),
            plan_hash: deployed.hash.to_string(),
            correlation_id: origin.correlation_id.unwrap_or_else(|| id.to_string()),
            causation_id: origin.causation_id.unwrap_or_else(|| id.event_id("trigger")),
            traceparent: origin.traceparent.unwrap_or_else(|| id.traceparent()),
            started_at_ms: now_ms,
            kept_until_ms: now_ms + self.options.journal_retention.as_millis() as u64,
            released: deployed.released,
            budgets: origin
                .budgets
                .into_iter()
                .chain(budget(&deployed.plan, &id, origin.batch.as_ref(), depth))
                .collect(),
            parallelism: origin.parallelism.into_iter().chain(own_parallelism).collect(),
            initiator: origin.initiator,
            undoes: origin.undoes.map(Into::into),
            parent: origin.parent,
            concurrency_key,
            replay_of: origin.replay_of,
            id: id.clone(),
        };
        let proposal =
            Admission { run, version: workflow.version.to_string(), input, input_digest: input_digest.clone() };
        let committed = self.create(&id, &Key::Admission, proposal).await?;
        // An earlier run may have left the journal between the first look and the write.
        if let Some(closure) = self.closure(&id).await? {
            // The rest is left to the ledger, which knows what it has copied.
            self.bus.broker.purge(&self.bus.subjects.journal(&id, Key::Admission)).await?;
            return Ok(known(&closure.input_digest));
        }
        let admission = committed.record;
        if committed.won {
            self.observe(|observer| observer.committed(&admission.run, &Key::Admission, &admission.clone().into()));
        }
        // Whoever wrote the admission may have died before emitting anything.
        if committed.won || !self.holds(&id, &Key::Announcement).await? {
            let plan = self.plan_of(&admission.run).await?;
            self.perform(&plan, start(&plan, &admission)?).await?;
        }
        Ok(known(&admission.input_digest).map(|admitted| Admitted { is_new: committed.won, ..admitted }))
    }

    pub async fn closure(&self, id: &RunId) -> Result<Option<Closure>> {
        match self.bus.broker.last(&self.bus.subjects.closure(id)).await? {
            Some(stored) => Ok(Some(Record::read(stored.message.body)?.1.try_into()?)),
            None => Ok(None),
        }
    }

    /// Must be stored before any of the run's records is removed.
    pub async fn close(&self, id: &RunId, input_digest: String) -> Result<()> {
        let closure = Closure { input_digest, at_ms: self.now_ms() };
        let record = Record { format: FORMAT, body: Some(closure.into()), ..Record::default() };
        self.bus.broker.create(&Message::bare(self.bus.subjects.closure(id), record.encode_to_vec())).await?;
        Ok(())
    }
}
