//! Steps that wait for someone outside: approvals, questions, callbacks, writes in doubt, and turns.
//!
//! The waiting step leaves its token in the journal and holds no worker. One response is committed, and whoever commits
//! it sends the token on. The step then starts again, and finds the response.

mod conversations;
mod jobs;
mod shown;

use std::sync::Arc;

use quorate_bus::{Bus, Stored};
use quorate_flow::verdict_key;
use quorate_flow::waits::{
    Responder, already_decided, check_responder, checked_response, expiry, no_longer_waiting, separate_duties,
    wake_at_ms, withdrawal,
};
use quorate_wire::{
    Code, Decided, Error as Refusal, Key, Message, Part, Response, RunId, Token, Verdict, Wait, WaitId, WaitKind,
};
use serde_json::{Value, json};

use crate::{
    Erasures, Error, Events, Journal, LiveOptions, MAX_EVENT_BYTES, Messages, Refusable, Registry, Result, Sending,
};

pub use conversations::Conversations;
pub use jobs::Jobs;
use shown::keep_only_metadata;
pub use shown::{Resolution, ShownWait};

fn listed_id(listing: &Stored) -> Option<WaitId> {
    WaitId::parse(str::from_utf8(&listing.message.body).ok()?)
}

pub struct Waits {
    pub(crate) bus: Bus,
    pub(crate) erasures: Arc<Erasures>,
    pub(crate) options: LiveOptions,
    pub(crate) journal: Arc<Journal>,
    pub(crate) registry: Arc<Registry>,
    pub(crate) messages: Arc<Messages>,
    pub(crate) events: Arc<Events>,
}

impl Waits {
    /// Lists a wait while it is open, so that finding them takes no scan of the journal.
    fn listing(&self, kind: WaitKind, id: &WaitId) -> String {
        self.bus.subjects.of(format_args!("state.wait.{}.{}.{}:{}", id.run, kind.name(), id.step, id.slot))
    }

    async fn list_wait(&self, kind: WaitKind, id: &WaitId) -> Result<()> {
        Ok(self.bus.broker.append(&Message::bare(self.listing(kind, id), id.to_string())).await?)
    }

    /// For a run that has ended. A response whose step was halted is told of here, if its writer did not get to that.
    pub(crate) async fn unlist_waits(&self, run: &RunId) -> Result<()> {
        let filter = self.bus.subjects.of(format!("state.wait.{run}.>"));
        let mut sequence = 1;
        while let Some(listed) = self.bus.broker.next(&filter, sequence).await? {
            if let Some(id) = listed_id(&listed)
                && let Some(wait) = self.journal.read(&id.run, &id.key(Part::Wait)).await?
            {
                self.tell_of_overtaking_verdict(&id, &wait).await?;
                if let Some(response) = withdrawal(&wait, self.bus.now_ms()) {
                    self.close_wait(&id, &wait, response).await?;
                }
            }
            self.bus.broker.delete(&listed).await?;
            sequence = listed.sequence + 1;
        }
        Ok(())
    }

    /// A worker that had lost its lease may commit a verdict while the step waits. It has no message then, so if it dies,
    /// nothing else sends the step's event once the run has ended.
    async fn tell_of_overtaking_verdict(&self, id: &WaitId, wait: &Wait) -> Result<()> {
        let run = &wait.token.run;
        let key = verdict_key(&*self.registry.plan_of(run).await?, &wait.token)?;
        match self.journal.read::<Verdict>(&run.id, &key).await? {
            Some(verdict) if !verdict.ending.status().is_halt() => {
                self.events.send_event(run, &id.step, &verdict).await
            }
            _ => Ok(()),
        }
    }

    /// Returns the response, or `None` if the step is to stop until there is one. `given` is one that need not be waited for.
    pub async fn open(&self, id: &WaitId, mut proposal: Wait, given: Option<Response>) -> Result<Option<Response>> {
        let stored = self.journal.read::<Response>(&id.run, &id.key(Part::Response)).await?;
        // If it is still listed, whoever responded may not have told of it.
        if stored.is_some() && self.bus.broker.last(&self.listing(proposal.kind(), id)).await?.is_none() {
            return Ok(stored);
        }
        let plan = self.registry.plan_of(&proposal.token.run).await?;
        separate_duties(&plan, &mut proposal);
        let wait = self.journal.commit(&proposal.token.run.clone(), &id.key(Part::Wait), proposal).await?.record;
        let expired = expiry(&wait, self.bus.now_ms());
        // The listing is what makes the next worker tell of the expiry, if this one does not get to that.
        if stored.is_none() && expired.is_some() && wait.kind().event_words().is_some() {
            self.list_wait(wait.kind(), id).await?;
        }
        if let Some(response) = stored.or(expired).or(given) {
            return Ok(Some(self.close_wait(id, &wait, response).await?.0));
        }
        if let Some(due_at_ms) = wake_at_ms(&plan, &wait)? {
            self.messages
                .send_timer(&plan, Token { is_first: false, ..wait.token.clone() }, due_at_ms, Sending::Usual)
                .await?;
        }
        self.list_wait(wait.kind(), id).await?;
        if let Some((opened, _)) = wait.kind().event_words() {
            self.tell_of_wait(id, &wait, opened, json!(ShownWait::of(id, &wait))).await?;
        }
        Ok(None)
    }

    async fn close_wait(&self, id: &WaitId, wait: &Wait, response: Response) -> Result<(Response, bool)> {
        let proposal = Response { kind: wait.kind, digest: wait.digest.clone(), ..response };
        let committed = self.journal.commit(&wait.token.run, &id.key(Part::Response), proposal).await?;
        let response = committed.record;
        if let Some((_, closed)) = wait.kind().event_words().filter(|_| response.decision() != Decided::Withdrawn) {
            let mut data = json!(ShownWait::of(id, wait));
            data["decision"] = json!(Resolution::of(&response));
            self.tell_of_wait(id, wait, closed, data).await?;
        }
        self.bus.broker.purge(&self.listing(wait.kind(), id)).await?;
        Ok((response, committed.won))
    }

    async fn tell_of_wait(&self, id: &WaitId, wait: &Wait, word: &str, mut data: Value) -> Result<()> {
        if self.options.get().metadata_only || data.to_string().len() > MAX_EVENT_BYTES {
            keep_only_metadata(&mut data);
        }
        let subject = self.bus.subjects.of(format_args!("{}.{word}", wait.kind().name()));
        let event_id = id.run.event_id(format_args!("{id}:{word}"));
        let lineage = wait.token.run.lineage(&wait.token.causation_id);
        let event = Message::structured(subject.clone(), &subject, &event_id, &lineage, self.bus.now_ms(), data);
        self.erasures.store_in_the_clear(&id.run, &event).await
    }

    /// The wait, if it is still to be responded to, or else why it is not.
    pub async fn find_open(&self, kind: WaitKind, id: &WaitId) -> Refusable<Wait> {
        if let Some(response) = self.journal.read_archived(&id.run, &id.key(Part::Response)).await? {
            return Ok(Err(already_decided(&response)));
        }
        let Some(wait) =
            self.journal.read_archived::<Wait>(&id.run, &id.key(Part::Wait)).await?.filter(|wait| wait.kind() == kind)
        else {
            return Ok(Err(Refusal::fatal(Code::UnknownId, format!("there is no {} {id}", kind.name()))));
        };
        if !self.is_still_waiting(&wait).await? {
            return Ok(Err(no_longer_waiting()));
        }
        Ok(expiry(&wait, self.bus.now_ms()).map_or(Ok(wait), |expiry| Err(already_decided(&expiry))))
    }

    /// The admission is read last, since a run that has left the journal has no verdicts there either.
    async fn is_still_waiting(&self, wait: &Wait) -> Result<bool> {
        let run = &wait.token.run;
        let verdict = verdict_key(&*self.registry.plan_of(run).await?, &wait.token)?;
        Ok(!self.journal.holds(&run.id, &verdict).await? && self.journal.holds(&run.id, &Key::Admission).await?)
    }

    /// A response with a digest counts only for that input.
    pub async fn respond(
        &self,
        kind: WaitKind,
        id: &WaitId,
        responder: &Responder,
        response: Response,
    ) -> Refusable<Response> {
        let wait = match self.find_open(kind, id).await? {
            Ok(wait) => wait,
            Err(refusal) => return Ok(Err(refusal)),
        };
        match check_responder(&wait, responder) {
            Ok(()) => self.settle(id, wait, Response { by: responder.name.clone(), ..response }).await,
            Err(refusal) => Ok(Err(refusal)),
        }
    }

    /// Responds without asking who may.
    pub async fn settle(&self, id: &WaitId, wait: Wait, response: Response) -> Refusable<Response> {
        let response = match checked_response(&*self.registry.plan_of(&wait.token.run).await?, &wait, response) {
            Ok(response) => response,
            Err(refusal) => return Ok(Err(refusal)),
        };
        // Its worker may have died before listing it. The listing has the step tell of the response, if this process does not.
        if wait.kind().event_words().is_some() && self.bus.broker.last(&self.listing(wait.kind(), id)).await?.is_none()
        {
            self.list_wait(wait.kind(), id).await?;
        }
        let (response, won) = self.close_wait(id, &wait, Response { at_ms: self.bus.now_ms(), ..response }).await?;
        self.wake(wait.token).await?;
        Ok(if won { Ok(response) } else { Err(already_decided(&response)) })
    }

    /// Gives a step the answer that another has had, whether or not it has got as far as asking.
    pub async fn pass_on_approval(&self, id: &WaitId, response: Response) -> Result<()> {
        if !self.journal.is_open(&id.run).await? {
            return Ok(());
        }
        // Listed first, so that the step or the end of its run tells of it if this process does not.
        self.list_wait(WaitKind::Approval, id).await?;
        self.journal.create(&id.run, &id.key(Part::Response), response.clone()).await?;
        let Some(wait) = self.journal.read::<Wait>(&id.run, &id.key(Part::Wait)).await? else { return Ok(()) };
        match self.close_wait(id, &wait, response).await {
            Ok(_) => self.wake(wait.token).await,
            // That is the other step's run, and not the caller's.
            Err(Error::Retired) => Ok(()),
            Err(error) => Err(error),
        }
    }

    pub async fn wake(&self, token: Token) -> Result<()> {
        self.messages
            .enqueue(&*self.registry.plan_of(&token.run).await?, Token { is_first: false, ..token }, Sending::Repair)
            .await
    }

    /// Oldest first.
    pub async fn list(&self, kind: WaitKind) -> Result<Vec<(WaitId, Wait)>> {
        let read = |listing: Stored| async move {
            let wait = self.listed_wait(kind, &listing).await?;
            // While its run is open, the listing is what gets a response told of.
            if wait.is_none()
                && let Some(id) = listed_id(&listing)
                && !self.journal.holds(&id.run, &Key::Admission).await?
            {
                self.bus.broker.delete(&listing).await?;
            }
            Ok(wait)
        };
        let listed = self.bus.broker.scan(&self.listings(kind, None)).await?;
        Ok(crate::all(listed.into_iter().map(read)).await?.into_iter().flatten().collect())
    }

    /// The filter for the listings of a run, or of all.
    pub fn listings(&self, kind: WaitKind, run: Option<&RunId>) -> String {
        self.bus.subjects.of(format_args!("state.wait.{}.{}.*", run.map_or("*", |run| &run.value), kind.name()))
    }

    /// The wait that a listing names, if it is still open.
    pub async fn listed_wait(&self, kind: WaitKind, listing: &Stored) -> Result<Option<(WaitId, Wait)>> {
        let Some(id) = listed_id(listing) else { return Ok(None) };
        // A run that has left the journal has no open wait, so the ledger is never asked.
        let wait = match self.journal.read::<Wait>(&id.run, &id.key(Part::Wait)).await {
            Ok(Some(wait)) => wait,
            // The run is being erased or removed.
            Ok(None) | Err(Error::Retired) => return Ok(None),
            Err(error) => return Err(error),
        };
        let is_open = wait.kind() == kind
            && expiry(&wait, self.bus.now_ms()).is_none()
            && !self.journal.holds(&id.run, &id.key(Part::Response)).await?
            && self.is_still_waiting(&wait).await?;
        Ok(is_open.then_some((id, wait)))
    }
}
