//! A run step by step. What each step read is not stored: it is worked out again from the journal.

mod shown;

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use quorate_flow::{OpenBarrier, Scope, fork_at, passage, step_at, vote};
use quorate_plan::{BarrierRule, NodeId, PREVIOUS};
use quorate_runtime::{History, Result, Runtime};
use quorate_wire::{Body, Data, Decision, Instance, Key, Part, RunId, Token, Usage, Verdict, timestamp};
use serde::Deserialize;
use utoipa::IntoParams;

use self::shown::{Attempt, Barrier, StepGroup, Tally, ToolCall, Vote};
pub use self::shown::{RunSteps, ShownStep, StepDetail};
use super::timeline::{Standing, StepState};

#[derive(Default, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct StepFilter {
    /// Only this step's rounds and items.
    step_id: Option<String>,
    #[param(value_type = Option<StepState>)]
    pub state: Option<String>,
    /// A part of a step's name, such as `look@77`.
    search: Option<String>,
    /// How many of the matching steps to pass over.
    offset: Option<usize>,
    /// By default, all.
    limit: Option<usize>,
}

impl StepFilter {
    fn takes(&self, step: &Instance, state: &str) -> bool {
        self.step_id.as_ref().is_none_or(|id| id == step.id())
            && self.state.as_ref().is_none_or(|wanted| wanted == state)
            && self.search.as_ref().is_none_or(|part| step.to_string().contains(part))
    }
}

pub struct Steps {
    history: Arc<History>,
    standing: Standing,
    /// The token of each step's last attempt, in the order in which they were reached.
    steps: Vec<(Instance, Token)>,
    barriers: Vec<OpenBarrier>,
}

/// Orders the rounds and items of one step.
fn indexes(token: &Token) -> Vec<u32> {
    token.frames.iter().map(|frame| frame.index).collect()
}

impl Steps {
    pub async fn of(runtime: &Runtime, history: Arc<History>) -> Result<Self> {
        let standing = Standing::of(runtime, &history).await?;
        let mut passed = passage(&standing.plan, &history.admission, &standing.records)?;
        let mut latest = HashMap::new();
        for token in passed.attempts {
            latest.insert(step_at(&standing.plan, &token)?.1, token);
        }
        let mut steps: Vec<(Instance, Token)> = latest.into_iter().collect();
        steps.sort_by_cached_key(|(_, token)| (token.reached_at_ms, token.node, indexes(token)));
        passed.barriers.retain(|barrier| standing.records.contains_key(&Key::Opening(barrier.instance.clone())));
        Ok(Self { history, standing, steps, barriers: passed.barriers })
    }

    fn verdict(&self, step: &Instance, attempt: u32) -> Option<&Verdict> {
        match self.standing.records.get(&Key::Verdict { step: step.clone(), attempt })? {
            Body::Verdict(verdict) => Some(verdict),
            _ => None,
        }
    }

    fn state(&self, step: &Instance, token: &Token) -> Result<&'static str> {
        Ok(match self.verdict(step, token.attempt) {
            Some(verdict) => verdict.ending.status().name(),
            None if self.standing.records.contains_key(&Key::Outcome) => "cancelled",
            None => self.standing.of_step(token)?.0,
        })
    }

    fn step(&self, step: &Instance, token: &Token) -> Result<ShownStep> {
        let verdicts: Vec<&Verdict> = (1..=token.attempt).filter_map(|attempt| self.verdict(step, attempt)).collect();
        let end = self.verdict(step, token.attempt);
        let mut usage = Usage::default();
        verdicts.iter().for_each(|verdict| usage += verdict.usage);
        let attempt = |it: &&Verdict| Attempt {
            attempt: it.attempt,
            status: it.ending.status().name(),
            ended_at: timestamp(it.at_ms),
            errors: it.ending.errors.clone(),
            usage: it.usage,
        };
        let child = match self.standing.records.get(&Key::Call(step.clone())) {
            Some(Body::ChildCall(call)) => Some(&call.child),
            _ => end.and_then(|it| Some(&it.child.as_ref()?.run)),
        };
        Ok(ShownStep {
            step: step.to_string(),
            step_id: step.id().to_owned(),
            state: self.state(step, token)?,
            reached_at: timestamp(token.reached_at_ms),
            ended_at: end.map(|it| timestamp(it.at_ms)),
            attempts: verdicts.iter().map(attempt).collect(),
            usage,
            model: verdicts.last().and_then(|it| it.model.clone()),
            stubbed: verdicts.iter().any(|it| it.stubbed),
            child: child.map(RunId::to_string),
            inherited_from: end.and_then(|it| it.inherited_from.as_ref()).map(RunId::to_string),
            exchanges_left_out: end.map_or(0, Verdict::exchanges_left_out),
            policy: end.map(|it| it.policy.clone()).unwrap_or_default(),
        })
    }

    pub fn all(&self) -> Result<Vec<ShownStep>> {
        self.steps.iter().map(|(step, token)| self.step(step, token)).collect()
    }

    /// The filter chooses among the steps. All else is of the whole run.
    pub fn shown(&self, wanted: &StepFilter) -> Result<RunSteps> {
        let mut matching = Vec::new();
        for (step, token) in &self.steps {
            if wanted.takes(step, self.state(step, token)?) {
                matching.push((step, token));
            }
        }
        let page = matching.iter().skip(wanted.offset.unwrap_or(0)).take(wanted.limit.unwrap_or(usize::MAX));
        Ok(RunSteps {
            status: self.history.state(),
            steps: page.map(|(step, token)| self.step(step, token)).collect::<Result<_>>()?,
            total: matching.len(),
            groups: self.groups()?,
            usage: self.usage(),
            barriers: self.barriers.iter().map(|barrier| self.barrier(barrier)).collect::<Result<_>>()?,
        })
    }

    fn groups(&self) -> Result<Vec<StepGroup>> {
        let mut groups = IndexMap::<_, Vec<_>>::new();
        for (step, token) in &self.steps {
            groups.entry((step.id(), self.state(step, token)?)).or_default().push((step, token));
        }
        let mut shown = Vec::new();
        for ((step_id, state), members) in groups {
            let (last, token) = *members.iter().max_by_key(|(_, token)| indexes(token)).expect("a group has a member");
            let inherited_from = self.verdict(last, token.attempt).and_then(|it| it.inherited_from.as_ref());
            shown.push(StepGroup {
                step_id: step_id.to_owned(),
                state,
                count: members.len(),
                step: last.to_string(),
                inherited_from: inherited_from.map(RunId::to_string),
            });
        }
        Ok(shown)
    }

    fn usage(&self) -> Usage {
        let mut usage = Usage::default();
        for (_, record) in &self.history.records {
            if let Body::Verdict(verdict) = record {
                usage += verdict.usage;
            }
        }
        usage
    }

    /// One step, with what it read and what it gave.
    pub fn detail(&self, wanted: &Instance) -> Result<Option<StepDetail>> {
        let mut alike: Vec<_> = self.steps.iter().filter(|(step, _)| step.id() == wanted.id()).collect();
        alike.sort_by_cached_key(|(_, token)| indexes(token));
        let Some(index) = alike.iter().position(|(step, _)| step == wanted) else { return Ok(None) };
        let (step, token) = alike[index];
        let plan = &self.standing.plan;
        let read = plan.node(NodeId(token.node)).map(|node| node.names_read()).unwrap_or_default();
        let input = token.scope.iter().filter(|(name, _)| *name == PREVIOUS || read.contains(*name));
        let agent = step_at(plan, token)?.0.agent();
        Ok(Some(StepDetail {
            summary: self.step(step, token)?,
            previous: alike[..index].last().map(|(step, _)| step.to_string()),
            next: alike.get(index + 1).map(|(step, _)| step.to_string()),
            input: input.map(|(name, data)| (name.clone(), data.value().clone())).collect(),
            prompt: agent.and_then(|agent| agent.prompt.as_ref()?.render(&Scope(token)).ok()),
            output: Data::value_or_null(self.verdict(step, token.attempt).and_then(|it| it.ending.output.as_ref())),
            tool_calls: self.tool_calls(step),
        }))
    }

    fn tool_calls(&self, step: &Instance) -> Vec<ToolCall> {
        let calls = self.history.intents().filter(|(of, ..)| *of == step).map(|(_, slot, intent)| {
            let receipt = match self.standing.records.get(&Part::Receipt.key(step, slot)) {
                Some(Body::Receipt(receipt)) => Some(receipt),
                _ => None,
            };
            ToolCall {
                tool: intent.tool.clone(),
                arguments: intent.arguments.value().clone(),
                state: receipt.map_or("sent", |it| it.state().as_str_name()).to_lowercase(),
                output: Data::value_or_null(receipt.and_then(|it| it.output.as_ref())),
                error: receipt.and_then(|it| it.error.clone()),
            }
        });
        calls.collect()
    }

    fn barrier(&self, OpenBarrier { instance, opening, width, arrivals, .. }: &OpenBarrier) -> Result<Barrier> {
        let decision: Option<&Decision> = match self.standing.records.get(&Key::Decision(instance.clone())) {
            Some(Body::Decision(decision)) => Some(decision),
            _ => None,
        };
        let is_counted = |branch: u32| decision.is_none_or(|it| it.uncounted.binary_search(&branch).is_err());
        let counted: HashMap<u32, _> =
            arrivals.iter().filter(|it| is_counted(it.branch)).map(|it| (it.branch, it)).collect();
        let fork = fork_at(&self.standing.plan, &opening.token)?.0;
        let tally = if let BarrierRule::Quorum(quorum) = &fork.rule {
            let weights =
                quorum.voters.iter().flat_map(|group| std::iter::repeat_n(group.weight, group.count as usize));
            let votes = fork.branches.iter().zip(weights).zip(0..).map(|((branch, weight), index)| Vote {
                voter: branch.id.clone(),
                vote: counted.get(&index).and_then(|it| vote(quorum, it)).unwrap_or_default(),
                weight,
            });
            let decided = decision.and_then(|it| it.ending.output.as_ref()).map(|output| &output.value()["decision"]);
            Some(Tally {
                required: quorum.required,
                decision: decided.cloned().unwrap_or_default(),
                votes: votes.collect(),
            })
        } else {
            None
        };
        let undecided = if self.standing.records.contains_key(&Key::Outcome) { "cancelled" } else { "open" };
        Ok(Barrier {
            step: instance.to_string(),
            step_id: instance.id().to_owned(),
            state: decision.map_or(undecided, |it| it.ending.status().name()),
            width: *width,
            arrived: counted.len(),
            tally,
        })
    }
}
