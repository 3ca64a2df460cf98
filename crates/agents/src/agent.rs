//! One attempt of an agent's step: ask, call tools, check, ask again, and fall back.

use std::collections::HashSet;
use std::time::Duration;

use quorate_plan::{Agent, Names};
use quorate_wire::{Code, Error};
use serde_json::{Value, json};

use crate::answer::{Fault, answer_in, output_of};
use crate::attachment::Content;
use crate::call::{Caller, Said};
use crate::model::{Failure, Message, Request, ToolTurn};
use crate::prompt::first_request;
use crate::turns::AgentTools;
use crate::{Memories, Model, ModelAccess, Models, Reply, ToolReply, Toolbox};

impl Models {
    /// Without a toolbox, the agent is offered no tools.
    pub async fn ask<Stop: Send>(
        &self,
        agent: &Agent,
        names: &dyn Names,
        memories: &Memories,
        access: &dyn ModelAccess<Stop>,
        toolbox: Option<&dyn Toolbox<Stop>>,
    ) -> Result<Reply, Stop> {
        let preparing = async {
            let models = self.for_agent(agent)?;
            let request = first_request(agent, names, memories)?;
            let (tools, offered) = AgentTools::of(agent, toolbox).await?;
            let streams = access.text_sink().is_some();
            Ok((models, tools, Request { tools: offered, needs_cap: access.needs_cap(), streams, ..request }))
        };
        let ((first, fallback), tools, request) = match preparing.await {
            Ok(prepared) => prepared,
            Err(error) => return Ok(Err(error).into()),
        };
        let time_left = agent.latency_budget_ms.map_or(Duration::MAX, Duration::from_millis);
        let mut caller = Caller { agent, access, time_left, has_fallback: fallback.is_some() };
        let mut model = first;
        let mut end = Conversation::new(model, request.clone(), &tools).hold(&mut caller, names).await?;
        // A refusal is an answer. Taking it to another model would be a way around it.
        let may_fall_back = matches!(&end, End::ModelFailed(failure) if !failure.error.is(Code::ModelRefused));
        if let Some(fallback) = fallback.filter(|_| may_fall_back && !caller.time_left.is_zero()) {
            model = fallback;
            caller.has_fallback = false;
            end = Conversation::new(model, request, &tools).hold(&mut caller, names).await?;
        }
        let reply = match end {
            End::Answered(output) => output.into(),
            End::ModelFailed(failure) => Reply { retry_after_ms: failure.retry_after_ms, ..Err(failure.error).into() },
            End::ToolFailed(reply) => reply.into(),
        };
        Ok(Reply { model: Some(model.settings.model.clone()), ..reply })
    }
}

/// How a conversation with one model ended.
enum End {
    /// With an output, or with an error that the agent reports.
    Answered(Result<Value, Error>),
    ModelFailed(Failure),
    /// Another model would come to the same recorded call.
    ToolFailed(ToolReply),
}

struct Conversation<'a, Stop> {
    model: &'a Model,
    request: Request<'a>,
    tools: &'a AgentTools<'a, Stop>,
    /// Of the next reply that asks for tools.
    turn_number: u32,
    calls_made: u32,
    call_ids: HashSet<String>,
    /// For the first re-ask.
    unused_prefill: Option<String>,
    /// What the model is told instead, should its provider refuse the prefill.
    correction: Vec<Message>,
}

impl<'a, Stop: Send> Conversation<'a, Stop> {
    fn new(model: &'a Model, request: Request<'a>, tools: &'a AgentTools<'a, Stop>) -> Self {
        let unused_prefill = model.prefill_for(&request);
        Self {
            model,
            request,
            tools,
            turn_number: 1,
            calls_made: 0,
            call_ids: HashSet::new(),
            unused_prefill,
            correction: Vec::new(),
        }
    }

    async fn hold(mut self, caller: &mut Caller<'_, Stop>, names: &dyn Names) -> Result<End, Stop> {
        let mut reasks_left = caller.agent.max_reasks;
        loop {
            let said = match self.recorded_turn().await? {
                Some(turn) => Ok(Said::Calls(turn)),
                None => self.ask_model(caller).await?,
            };
            let (failure, invalid_text) = match said {
                Ok(Said::Calls(turn)) => match self.take_turn(turn).await? {
                    Some(failed) => return Ok(End::ToolFailed(failed)),
                    None => continue,
                },
                Ok(Said::Text(text)) => match output_of(caller.agent, answer_in(&text), names) {
                    Ok(output) => return Ok(End::Answered(Ok(output))),
                    Err(Fault::Reported(error)) => return Ok(End::Answered(Err(error))),
                    Err(Fault::Invalid(error)) => (error.into(), Some(answer_in(&text).to_owned())),
                },
                Err(failure) => (failure, None),
            };
            if reasks_left == 0 || !self.prepare_reask(&failure.error, invalid_text) {
                return Ok(End::ModelFailed(failure));
            }
            reasks_left -= 1;
        }
    }

    /// Returns `false` if asking again cannot help.
    fn prepare_reask(&mut self, error: &Error, invalid_text: Option<String>) -> bool {
        if error.is(Code::OutputIncomplete) {
            return true;
        }
        let mut correction = Vec::new();
        if let Some(text) = invalid_text {
            let fault = &error.message;
            let complaint = format!("That answer cannot be used: {fault}. Answer again, with only the corrected JSON.");
            correction = vec![Message::Assistant(text), Message::User(Content::plain(complaint))];
        } else if !error.is(Code::OutputTruncated) || self.unused_prefill.is_none() {
            return false;
        }
        match self.unused_prefill.take() {
            Some(start) => {
                self.request.prefill = Some(start);
                self.request.schema = None;
                self.correction = correction;
            }
            None => self.request.messages.extend(correction),
        }
        true
    }

    /// Providers differ in the forms that they take. What one refuses is left out, and the request is sent again.
    async fn ask_model(&mut self, caller: &mut Caller<'_, Stop>) -> Result<Result<Said, Failure>, Stop> {
        loop {
            let outgoing = match self.model.prepare(&self.request) {
                Ok(outgoing) => outgoing,
                Err(error) => return Ok(Err(error.into())),
            };
            match caller.call(self.model, &outgoing, self.request.prefill.as_deref()).await? {
                Err(failure) if failure.is_of_form && self.make_plainer(outgoing.body(), &failure.error) => {}
                Ok(Said::Calls(turn)) => return Ok(Ok(Said::Calls(self.record_turn(turn).await?))),
                said => return Ok(said),
            }
        }
    }

    /// Returns whether there was anything to leave out of the refused body.
    fn make_plainer(&mut self, body: &str, refusal: &Error) -> bool {
        if self.model.learn_from_refusal(&self.request, body, &refusal.message) {
            return true;
        }
        if self.request.prefill.take().is_some() {
            self.request.messages.append(&mut self.correction);
            return true;
        }
        // The schema is in the prompt too, and the answer is checked here.
        self.request.schema = None;
        self.model.prepare(&self.request).is_ok_and(|plainer| plainer.body() != body)
    }

    async fn recorded_turn(&self) -> Result<Option<ToolTurn>, Stop> {
        let Some(toolbox) = self.tools.toolbox else { return Ok(None) };
        Ok(toolbox.recorded_turn(self.turn_number).await?.map(ToolTurn::read))
    }

    /// Returns the turn that is stored, which may be another worker's.
    async fn record_turn(&mut self, mut turn: ToolTurn) -> Result<ToolTurn, Stop> {
        turn.author = self.model.author(&self.request);
        let mut in_turn = HashSet::new();
        turn.make_ids_distinct(self.turn_number, |id| !self.call_ids.contains(id) && in_turn.insert(id.to_owned()));
        let Some(toolbox) = self.tools.toolbox else { return Ok(turn) };
        Ok(ToolTurn::read(toolbox.record_turn(self.turn_number, json!(turn)).await?))
    }

    /// Returns the reply that ends the attempt, if one does.
    async fn take_turn(&mut self, mut turn: ToolTurn) -> Result<Option<ToolReply>, Stop> {
        let results = match self.tools.make(&turn.calls, &mut self.calls_made).await? {
            Ok(results) => results,
            Err(failed) => return Ok(Some(failed)),
        };
        if turn.author != self.model.author(&self.request) {
            turn.for_another_model(self.turn_number);
        }
        self.call_ids.extend(turn.calls.iter().map(|call| call.id.clone()));
        self.request.messages.push(Message::Turn(turn, results));
        self.turn_number += 1;
        Ok(None)
    }
}
