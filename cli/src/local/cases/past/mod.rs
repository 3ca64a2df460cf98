//! A fleet's run as a case. The new version replays it in this process, where nothing that it does reaches anyone.

mod differences;
mod estimate;
mod replay;

use std::path::Path;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use quorate_agents::Stubs;
use quorate_gateway::{PackedRun, children_of};
use quorate_plan::{Plan, canonical, digest};
use quorate_runtime::History;
use quorate_scoring::{Observation, Scorer};
use quorate_wire::{Body, Code, Error as Refusal, Key, Part, ReceiptState};
use serde_json::{Map, Value, json};

use super::{Case, CaseFiles};
use crate::failure::{Failure, Result};
use crate::files;
use crate::fleet::client::Client;
use crate::output::{note, progress_bar};
pub use estimate::estimate;

const READ_AT_ONCE: usize = 8;

/// One run, past or new.
pub(super) struct Run {
    plan: Arc<Plan>,
    history: History,
}

/// A run and its descendants. The root comes first.
pub struct PastRun(Vec<Run>);

impl PastRun {
    /// It is refused if the root has no records. A child that has none is only not inherited from.
    async fn fetch(client: &Client, id: &str) -> Result<std::result::Result<Self, Refusal>> {
        let mut runs = Vec::new();
        let mut unread = vec![id.to_owned()];
        while let Some(id) = unread.pop() {
            let packed = match client.get(format_args!("/cli/runs/{id}")).answer().await? {
                Ok(packed) => packed,
                Err(refusal) if refusal.is(Code::Forbidden) => return Err(refusal.into()),
                Err(refusal) if runs.is_empty() => return Ok(Err(refusal)),
                Err(_) => continue,
            };
            let unpacked = serde_json::from_value(packed).ok().and_then(PackedRun::unpack);
            let (plan, history) =
                unpacked.ok_or_else(|| Failure::Failed("the gateway is of another release".to_owned()))?;
            unread.extend(children_of(&history).map(ToString::to_string));
            runs.push(Run { plan: plan.into(), history });
        }
        Ok(Ok(Self(runs)))
    }

    fn root(&self) -> &History {
        &self.0[0].history
    }

    pub fn observe(&self) -> Observation {
        self.root().observe()
    }

    /// The tool, the arguments and the reply of each call that was answered.
    fn replies(&self) -> Vec<(&str, &Value, Value)> {
        let mut replies = Vec::new();
        for Run { history, .. } in &self.0 {
            let receipts: std::collections::HashMap<&Key, &Body> =
                history.records.iter().map(|(key, it)| (key, it)).collect();
            for (step, slot, intent) in history.intents() {
                if let Some(Body::Receipt(receipt)) = receipts.get(&Part::Receipt.key(step, slot))
                    && receipt.state() == ReceiptState::Done
                {
                    let reply = receipt.output.as_ref().map(|output| output.value().clone()).unwrap_or_default();
                    replies.push((intent.tool.as_str(), intent.arguments.value(), reply));
                }
            }
        }
        replies
    }

    /// A call that the past run made gets its reply again. Any other of the `unreal` tools gets what that tool gave then, or null.
    fn stubs(&self, unreal: impl Iterator<Item = String>, given: &Map<String, Value>) -> Result<Stubs> {
        let replies = self.replies();
        let reply_of = |tool: &str| replies.iter().find(|(name, ..)| *name == tool).map(|(.., reply)| reply);
        let mut written: Map<_, _> = unreal.map(|tool| (tool.clone(), json!({"output": reply_of(&tool)}))).collect();
        written.extend(given.clone());
        let mut stubs = Stubs::read(written.into()).map_err(Failure::Invalid)?;
        for (tool, arguments, reply) in replies {
            stubs.record_reply(tool, arguments, reply);
        }
        Ok(stubs)
    }

    /// The last of the plans is the one that is tried.
    pub async fn as_cases(
        client: &Client,
        ids: &[String],
        contract: &Path,
        shared: &CaseFiles,
        plans: &[Plan],
    ) -> Result<Vec<Case>> {
        if plans.iter().any(|plan| plan.has_lasting_memory() || plan.conversation().is_some()) {
            let reason = "--runs cannot give a changed step the memories or the earlier turns that it had";
            return Err(Failure::of_file(contract, reason));
        }
        let mut scorers = shared.scorers(plans.last().expect("a sound contract has a plan"))?;
        if scorers.iter().any(Scorer::reads_cost_or_time) {
            return Err(Failure::Invalid(
                "with --runs, cost and time cannot be scored, since steps are inherited".to_owned(),
            ));
        }
        let needs_result = !scorers.is_empty() && !scorers.iter().any(Scorer::judges_ending);
        if scorers.is_empty() {
            scorers.push(Scorer::unchanged());
        }
        let given = shared.stubs()?;
        files::check_stubs(&Stubs::read(given.clone().into()).map_err(Failure::Invalid)?, plans)?;
        let writers = || {
            let tools = plans.iter().flat_map(Plan::with_inline).flat_map(|plan| plan.tools.values());
            tools.filter(|tool| tool.is_write()).map(|tool| tool.name.clone())
        };

        let bar = progress_bar(ids.len(), "reading runs");
        let mut fetched = futures::stream::iter(ids).map(|id| Self::fetch(client, id)).buffered(READ_AT_ONCE);
        let mut cases = Vec::new();
        for id in ids {
            bar.inc(1);
            let past = match fetched.try_next().await?.expect("there is one for each id") {
                Ok(past) => past,
                Err(refusal) => {
                    bar.suspend(|| note(format_args!("{id} is left out: {}", refusal.message)));
                    continue;
                }
            };
            let key = digest(canonical(&json!([id, past.root().outcome().map(|outcome| outcome.at_ms), given])));
            cases.push(Case {
                name: id.clone(),
                file: contract.to_owned(),
                input: past.root().admission.input.value().clone(),
                stubs: past.stubs(writers(), &given)?,
                digest: key.clone(),
                key,
                scorers: scorers.clone(),
                needs_result,
                past: Some(past.into()),
            });
        }
        bar.finish_and_clear();
        if cases.is_empty() {
            Err(Failure::Invalid("no run matches, so there are no cases".to_owned()))
        } else {
            Ok(cases)
        }
    }
}
