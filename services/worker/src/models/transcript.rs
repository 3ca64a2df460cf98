//! Recording what a step sends to its models, and what comes back.

use quorate_agents::{Called, Model, Outgoing};
use quorate_flow::transcript::{Purpose, are_kept};
use quorate_runtime::Result;
use quorate_wire::{Data, ModelReply, ModelRequest, Part, Slot, Usage};

use crate::step::Context;

/// What a request that sets no limit is taken to allow.
const LONGEST_REPLY_TOKENS: u64 = 128_000;

pub(crate) struct Transcript<'a> {
    pub context: &'a Context<'a>,
}

impl Transcript<'_> {
    pub fn is_kept(&self) -> bool {
        are_kept(self.context.plan, self.context.run())
    }

    /// Returns the call's slot. Without transcripts it is recorded all the same, with no text, since it is billed.
    pub async fn add_request(&self, purpose: Purpose, model: &Model, outgoing: &Outgoing) -> Result<Slot> {
        let mut most = outgoing.most;
        if most.output == 0 && !outgoing.is_embedding {
            most.output = LONGEST_REPLY_TOKENS;
        }
        let request = ModelRequest {
            model: model.settings.model.clone(),
            url: outgoing.url(),
            most_tokens: Some(most.input + most.output),
            most_cost: model.most_cost(most),
            ..ModelRequest::default()
        };
        self.commit_request(purpose, request, self.is_kept().then(|| outgoing.body())).await
    }

    /// For a call that a function has made by itself. It has no text.
    pub async fn add_reported_call(&self, purpose: Purpose, model: String, usage: Usage) -> Result<()> {
        let runtime = self.context.runtime;
        let most_tokens = Some(usage.input_tokens + usage.output_tokens);
        let request = ModelRequest { model, most_tokens, most_cost: usage.cost, ..ModelRequest::default() };
        let slot = self.commit_request(purpose, request, None).await?;
        let no_text = || Data::new("".into());
        let reply =
            ModelReply { at_ms: runtime.now_ms(), status: None, body: no_text(), text: no_text(), usage, error: None };
        runtime.journal.commit(self.context.run(), &self.context.key(Part::Reply, &slot), reply).await.map(drop)
    }

    async fn commit_request(&self, purpose: Purpose, request: ModelRequest, body: Option<&str>) -> Result<Slot> {
        let Context { runtime, token, .. } = *self.context;
        let mut chain = self.context.progress().transcripts.remove(&purpose).unwrap_or_default();
        // Earlier attempts and workers may have added to the chain, and this request follows theirs.
        loop {
            let slot = chain.next_slot(purpose);
            let key = self.context.key(Part::Request, &slot);
            if let Some(earlier) = runtime.journal.read(&token.run.id, &key).await? {
                chain.advance(&earlier);
                continue;
            }
            let ModelRequest { kept_start, changed, kept_end, .. } = chain.difference(body.unwrap_or_default());
            let proposal = ModelRequest {
                attempt: token.attempt,
                at_ms: runtime.now_ms(),
                is_bare: body.is_none().then_some(true),
                kept_start,
                changed,
                kept_end,
                ..request.clone()
            };
            let committed = runtime.journal.commit(&token.run, &key, proposal).await?;
            chain.advance(&committed.record);
            if committed.won {
                self.context.progress().transcripts.insert(purpose, chain);
                return Ok(slot);
            }
        }
    }

    pub async fn add_reply(&self, slot: &Slot, model: &Model, mut called: Called, usage: Usage) -> Result<()> {
        let runtime = self.context.runtime;
        if !self.is_kept() {
            called.body = Default::default();
            called.text = Default::default();
            // It may quote the request.
            called.error.iter_mut().for_each(|error| error.message.clear());
        }
        let reply = ModelReply {
            at_ms: runtime.now_ms(),
            status: called.status.map(u32::from),
            body: Data::new(model.redacted(&called.body).await),
            text: Data::new(model.redacted(called.text.as_bytes()).await),
            usage,
            error: called.error,
        };
        runtime.journal.commit(self.context.run(), &self.context.key(Part::Reply, slot), reply).await.map(drop)
    }
}
