//! An agent's tools, and the recorded turns in which its model asked for them.

use std::sync::Arc;

use async_trait::async_trait;
use quorate_agents::{ToolReply, Toolbox, Tools};
use quorate_plan::{Schema, Tool};
use quorate_wire::{Code, Data, Error, Part, Turn};
use serde_json::Value;

use crate::step::Stop;
use crate::tools::ToolCalls;

pub(crate) struct AgentTools<'a>(pub &'a ToolCalls<'a>);

#[async_trait]
impl Toolbox<Stop> for AgentTools<'_> {
    async fn describe(&self, tool: &Tool) -> Result<(String, Schema), Error> {
        let context = self.0.context;
        if context.stand_in.is_some() || context.stub([&*tool.name]).is_some() {
            return Ok(Tools::as_declared(tool));
        }
        self.0.tools.describe(tool).await
    }

    async fn recorded_turn(&self, number: u32) -> Result<Option<Value>, Stop> {
        let context = self.0.context;
        let turn = context.runtime.journal.read::<Turn>(&context.run().id, &context.key(Part::Turn, number)).await?;
        let Some(turn) = turn else { return Ok(None) };
        context.learn_usage(turn.attempt, turn.usage, turn.is_total());
        Ok(Some(turn.reply.value().clone()))
    }

    async fn record_turn(&self, number: u32, reply: Value) -> Result<Value, Stop> {
        let context = self.0.context;
        let usage = context.progress().usage;
        let turn = Turn { reply: Data::new(reply), usage, is_total: Some(true), attempt: context.token.attempt };
        let stored =
            context.runtime.journal.commit(context.run(), &context.key(Part::Turn, number), turn).await?.record;
        Ok(stored.reply.value().clone())
    }

    async fn call(&self, tool: &Arc<Tool>, call_id: u32, arguments: Value) -> Result<ToolReply, Stop> {
        match Data::within_limits(arguments) {
            Ok(arguments) => Box::pin(self.0.call(tool, &call_id.to_string(), arguments)).await,
            Err(excess) => {
                Ok(ToolReply::not_made(Error::fatal(Code::ArgumentsInvalid, format!("their value {excess}"))))
            }
        }
    }
}
