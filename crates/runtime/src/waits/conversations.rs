//! Conversations: their line of open turns, which is a shared value, and their history, which is kept as a memory is.
//!
//! A run joins the line when it is admitted, and waits at its first step until those before it have left. It leaves once its
//! outcome has been sent, and then gives the next its turn.

use std::pin::pin;
use std::sync::Arc;

use futures::TryStreamExt;
use quorate_bus::Bus;
use quorate_flow::FIRST_CALL;
use quorate_flow::conversation::{Item, Line, MOST_OPEN_TURNS, Turn, TurnReader, in_order, message_in};
use quorate_flow::forms::read_typed;
use quorate_plan::TURN_STEP;
use quorate_wire::{
    Code, Data, Decided, Error as Refusal, Instance, Key, Part, Response, RunId, Slot, Wait, WaitId, WaitKind,
};
use serde_json::Value;

use crate::{Journal, MemoryStore, Origin, Refusable, Registry, Result, SharedState, Waits};

pub struct Conversations {
    pub(crate) bus: Bus,
    pub(crate) journal: Arc<Journal>,
    pub(crate) state: Arc<SharedState>,
    pub(crate) registry: Arc<Registry>,
    pub(crate) memories: Arc<MemoryStore>,
    pub(crate) waits: Arc<Waits>,
}

impl Conversations {
    async fn change_line<R>(&self, conversation: &str, change: impl Fn(&mut Line) -> R) -> Result<R> {
        self.state.update(&format!("conversation.{conversation}"), change).await
    }

    async fn line(&self, conversation: &str) -> Result<Line> {
        self.change_line(conversation, |line| line.clone()).await
    }

    /// Returns the runs before it, or `None` if it is to take no turn, since its message was an answer.
    pub async fn join(&self, conversation: &str, run: &RunId) -> Result<Option<Vec<RunId>>> {
        let ahead = self.change_line(conversation, |line| line.join(run)).await?;
        // A run commits its outcome and then leaves. This is the other half, so one that has left does not come back.
        if !self.journal.is_open(run).await? {
            self.leave(conversation, run).await?;
        }
        Ok(ahead)
    }

    /// For a run that has ended. It may be called again, and by anyone.
    pub async fn leave(&self, conversation: &str, run: &RunId) -> Result<()> {
        let open = self.line(conversation).await?.runs();
        if let Some(place) = open.iter().position(|other| other == run)
            && self.journal.holds(run, &Key::Admission).await?
            && let Some(turn) = self.turn_of(run).await?
        {
            let ahead = open[..place].iter().map(RunId::to_string).collect();
            self.memories.append(&self.memories.lasting(conversation), run, Turn { ahead, ..turn }).await?;
        }
        match self.change_line(conversation, |line| line.leave(run)).await? {
            Some(next) => self.give_turn(&next).await,
            None => Ok(()),
        }
    }

    /// The run may not have got as far as waiting. It then finds the response when it does.
    async fn give_turn(&self, run: &RunId) -> Result<()> {
        if !self.journal.is_open(run).await? {
            return Ok(());
        }
        let id = WaitId { run: run.clone(), step: Instance::new(TURN_STEP, &[]), slot: Slot::new(FIRST_CALL) };
        let response = Response {
            kind: WaitKind::Turn.into(),
            decision: Decided::Yes.into(),
            by: "the turn before it".to_owned(),
            at_ms: self.bus.now_ms(),
            ..Response::default()
        };
        self.journal.create(run, &id.key(Part::Response), response).await?;
        match self.journal.read::<Wait>(run, &id.key(Part::Wait)).await {
            Ok(Some(wait)) => self.waits.wake(wait.token).await,
            // That is the next run, and not the caller's.
            Ok(None) | Err(crate::Error::Retired) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// As far as the run has got.
    pub async fn turn_of(&self, run: &RunId) -> Result<Option<Turn>> {
        let Some(history) = self.journal.history(run).await? else { return Ok(None) };
        let plan = self.registry.plan_of(&history.admission.run).await?;
        Ok(Some(TurnReader::new(&plan, &history.admission).read_all(&history.records)))
    }

    /// The turns that have ended, oldest first.
    pub async fn history(&self, conversation: &str) -> Result<Vec<Turn>> {
        Ok(in_order(self.memories.read(&self.memories.lasting(conversation)).await?))
    }

    /// With those that are open too.
    pub async fn turns(&self, conversation: &str) -> Result<Vec<Turn>> {
        // The line is read first, since a turn leaves it only when it is in the history.
        let open = self.line(conversation).await?.runs();
        let mut turns = self.history(conversation).await?;
        for run in open {
            turns.extend(self.turn_of(&run).await?);
        }
        Ok(in_order(turns))
    }

    /// The oldest question to the caller that the run waits for.
    async fn open_question(&self, run: &RunId) -> Result<Option<(WaitId, Wait)>> {
        let Some(history) = self.journal.history(run).await? else { return Ok(None) };
        for (id, _) in history.open_waits().filter(|(_, wait)| wait.terms.is_for_caller()) {
            if let Ok(wait) = self.waits.find_open(WaitKind::Question, &id).await? {
                return Ok(Some((id, wait)));
            }
        }
        Ok(None)
    }

    /// Waits until the run has a question open for its caller. `None` if it ends first.
    pub async fn next_question(&self, run: &RunId) -> Result<Option<Item>> {
        let history = self.journal.history(run).await?.ok_or(crate::Error::Retired)?;
        let mut reader = TurnReader::new(&*self.registry.plan_of(&history.admission.run).await?, &history.admission);
        let mut records = pin!(self.journal.follow(history));
        while let Some((key, body)) = records.try_next().await? {
            if let Some(question @ Item::Question { id, .. }) = reader.read(&key, &body)
                && self.is_open(id).await?
            {
                return Ok(Some(question.clone()));
            }
        }
        Ok(None)
    }

    pub async fn is_open(&self, question: &str) -> Result<bool> {
        let Some(id) = WaitId::parse(question) else { return Ok(false) };
        Ok(self.waits.find_open(WaitKind::Question, &id).await?.is_ok())
    }

    /// Gives a message to the turn that waits for its caller, and returns that turn's run. `None` means that the message is
    /// a turn itself. `message` is the id that its run would have.
    pub(crate) async fn take_answer(
        &self,
        conversation: &str,
        message: &RunId,
        input: &Value,
        origin: &Origin,
    ) -> Refusable<Option<RunId>> {
        loop {
            let line = self.line(conversation).await?;
            let mut question = line.question_of(message);
            let runs = line.runs();
            if question.is_none() && !self.journal.was_admitted(message).await? {
                if let Some(first) = runs.first()
                    && let Some((id, _)) = self.open_question(first).await?
                {
                    question = self.change_line(conversation, |line| line.take_as_answer(message, &id)).await?;
                } else if runs.len() >= MOST_OPEN_TURNS {
                    let reason = format!("the conversation has {MOST_OPEN_TURNS} turns open");
                    return Ok(Err(Refusal::transient(Code::RateLimited, reason)));
                }
            }
            let Some(question) = question else { return Ok(Ok(None)) };
            let answered = self.answer(&question, message, input, origin).await?;
            if answered == Ok(true) {
                return Ok(Ok(Some(question.run)));
            }
            self.change_line(conversation, |line| line.give_up_answer(message, &question)).await?;
            if let Err(refusal) = answered {
                return Ok(Err(refusal));
            }
        }
    }

    /// Returns whether the stored answer is this message.
    async fn answer(&self, question: &WaitId, message: &RunId, input: &Value, origin: &Origin) -> Refusable<bool> {
        if let Ok(wait) = self.waits.find_open(WaitKind::Question, question).await? {
            let value = read_typed(wait.form.as_deref().unwrap_or(&Default::default()), message_in(input));
            let response = Response {
                decision: Decided::Yes.into(),
                by: sender_of(origin),
                data: Data::within_limits(value).ok(),
                message: Some(message.clone()),
                ..Response::default()
            };
            match self.waits.settle(question, wait, response).await? {
                Ok(_) => return Ok(Ok(true)),
                Err(refusal) if refusal.is(Code::ReplyInvalid) => return Ok(Err(refusal)),
                Err(_) => {}
            }
        }
        let stored = self.journal.read_archived::<Response>(&question.run, &question.key(Part::Response)).await?;
        let is_own = stored.is_some_and(|response| response.message.as_ref() == Some(message));
        // Whoever stored it may have died before waking the step.
        if is_own && let Some(wait) = self.journal.read::<Wait>(&question.run, &question.key(Part::Wait)).await? {
            self.waits.wake(wait.token).await?;
        }
        Ok(Ok(is_own))
    }
}

fn sender_of(origin: &Origin) -> String {
    origin.initiator.clone().filter(|_| origin.visitor.is_none()).unwrap_or_else(|| "the caller".to_owned())
}
