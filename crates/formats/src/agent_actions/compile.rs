//! The nodes of each action.

use std::collections::BTreeMap;
use std::sync::Arc;

use quorate_data::DEFAULT_CHUNKS;
use quorate_plan::{
    Action, Agent, ApprovalTerms, Backoff, BackoffKind, BarrierRule, Branch, Convention, Each, Effect, Expr, Grouping,
    Kind as NodeKind, Needs, Node, NodeId, OnItemFailure, Operation, PREVIOUS, Plan, RecordFiles, RetryPolicy,
    Sampling, Schema, Settlement, Step, Tool, ToolUse, Transport, canonical, digest,
};

use super::actions::Workflow;
use super::checks::IS_EXHAUSTED;
use super::joins::records_of;
use super::schemas;
use super::scope::{self, DISPATCHED, READABLE, Resolved};
use super::syntax::{Granularity, Kind, OnExhausted, OnFalse, RunMode, Settings, Texts};
use crate::build::{Build, as_name, fixed, quoted};
use crate::report::Report;
use crate::source::At;
use crate::{FaultCode, Project};

const RECORDS_AT_ONCE: u32 = 64;
/// Each such window of records may take a day.
const RECORDS_IN_BATCHES: u32 = 10_000;
const MAX_RECORDS: u32 = 100_000;
const CHARACTERS_IN_A_TOKEN: u32 = 4;
const DEFAULT_TOOL_SECONDS: u32 = 3600;
const DEFAULT_REVIEW_SECONDS: u32 = 300;
const ROWS: &str = "$rows";
const GIVEN: &str = "$given";
const RECORD: &str = "$record";
const HAS_PARTS: &str = "$has-parts";
const PASSES: &str = "$passes";
pub const VIEW: &str = "$view";

pub struct Compiler<'a, 'r> {
    pub workflow: &'a Workflow,
    pub all: &'a [Resolved<'a>],
    pub report: &'a mut Report<'r>,
    project: &'a mut Project,
    id: String,
    nodes: Vec<Node>,
    open_ends: Vec<NodeId>,
    tools: BTreeMap<String, Arc<Tool>>,
}

impl Build for Compiler<'_, '_> {
    fn parts(&mut self) -> (&mut Vec<Node>, &mut Vec<NodeId>) {
        (&mut self.nodes, &mut self.open_ends)
    }
}

pub fn plan(workflow: &Workflow, project: &mut Project, report: &mut Report) -> Option<Plan> {
    let all = &scope::resolve(workflow, report)?;
    let root = At::default();
    let Some(first) = all.first().map(|it| it.action) else {
        report.error(&root.join("actions"), FaultCode::InvalidValue, "no action is switched on", "add one");
        return None;
    };
    let id = crate::workflow_id_of(if workflow.name.is_empty() { "workflow" } else { &workflow.name });
    let mut files: Vec<_> = workflow.tool_files.iter().map(|file| file.path.clone()).collect();
    files.sort();
    files.dedup();
    project.functions.insert(id.clone(), (first.folder.root.clone(), files));
    project.input_files = first.folder.staging(&first.settings);
    match first.folder.variables() {
        Ok(variables) => project.variables.extend(variables),
        Err(fault) => report.error(&root, FaultCode::Syntax, fault, "correct it"),
    }
    if let Some(kind) = first
        .settings
        .data_source
        .iter()
        .flat_map(|it| &it.kind)
        .find(|kind| !["staging", "local"].contains(&kind.as_str()))
    {
        let message = format!("a `data_source` of the type `{kind}` is not supported");
        report.error(
            &root.join("defaults").join("data_source"),
            FaultCode::InvalidValue,
            message,
            "remove it, and give the data with --input",
        );
    }
    for later in all.iter().map(|it| it.action).filter(|it| it.settings.record_limit != first.settings.record_limit) {
        report.has_no_effect(&later.at.join("record_limit"), "only the first action's `record_limit` counts");
    }

    let mut this = Compiler {
        workflow,
        all,
        report,
        project,
        id,
        nodes: Vec::new(),
        open_ends: Vec::new(),
        tools: BTreeMap::new(),
    };
    let is_whole = all.iter().any(|action| !matches!(this.grouping(action), None | Some(Grouping::Root)));
    this.compute(ROWS, Operation::Records);
    this.set(PREVIOUS, "null");
    this.actions();
    let last = (0..all.len()).filter(|index| all.iter().all(|it| !it.needs.contains(index)));
    this.compute(PREVIOUS, Operation::Tally(last.map(|index| records_of(&all[index])).collect()));
    this.branch_on(
        fixed("previous.failed > 0 AND NOT previous.records"),
        |this| this.fail("RECORD_FAILED", "no record came through"),
        |_| (),
    );
    this.add_last(NodeKind::Finish);

    // Prompts, schemas and seeds are in files of their own, and are as much a part of a version as the workflow's.
    let included = this.nodes.iter().filter(|node| match &node.kind {
        // A guard is all in the workflow's own file.
        NodeKind::Compute { operation, .. } => !matches!(**operation, Operation::Guard { .. }),
        kind => matches!(kind, NodeKind::Step(_) | NodeKind::Check { .. }),
    });
    let source_digest = digest(
        workflow.digest.clone() + &canonical(&serde_json::json!(included.map(|node| &node.kind).collect::<Vec<_>>())),
    );
    let version = workflow.version.clone();
    let pattern = "agent-actions".to_owned();
    let mut plan = Plan::new(
        quorate_plan::Workflow { id: this.id, version, domain: None, pattern, migration_notes: None, source_digest },
        this.nodes,
    );
    // It demands nothing of a row, but tells a table's header from its title.
    let views = plan.nodes.iter().filter_map(|node| {
        if let NodeKind::Compute { operation, .. } = &node.kind
            && let Operation::View(view) = &**operation
        {
            Some(view)
        } else {
            None
        }
    });
    let fields = views
        .flat_map(|view| view.observed.iter().flatten().chain(&view.read))
        .filter(|path| path[0] == "source")
        .filter_map(|path| path.get(1));
    let properties: serde_json::Map<_, _> = fields.map(|field| (field.clone(), serde_json::json!({}))).collect();
    plan.input = Schema::parse(serde_json::json!({"properties": properties})).ok();
    plan.output.partial_when.push(fixed("result.failed > 0"));
    plan.side_effects = crate::build::writes_among(&this.tools);
    plan.tools = this.tools;
    plan.records = Some(RecordFiles { is_whole, limit: first.settings.record_limit, chunks: chunks(&first.settings) });
    Some(plan)
}

fn is_batched(settings: &Settings) -> bool {
    let has_batches = |vendor: &String| ["openai", "anthropic", "gemini", "google"].contains(&&*vendor.to_lowercase());
    settings.run_mode == Some(RunMode::Batch) && settings.model_vendor.as_ref().is_none_or(has_batches)
}

fn chunks(settings: &Settings) -> (u32, u32) {
    let own = &settings.chunk_config;
    let characters = |tokens: u32| tokens.saturating_mul(CHARACTERS_IN_A_TOKEN);
    let size = settings.chunk_size.or(own.chunk_size).map_or(DEFAULT_CHUNKS.0, characters).max(1);
    (
        size,
        settings.chunk_overlap.or(own.chunk_overlap).or(own.overlap).map_or(DEFAULT_CHUNKS.1, characters).min(size / 2),
    )
}

impl Compiler<'_, '_> {
    fn actions(&mut self) {
        let all = self.all;
        if all.iter().enumerate().all(|(index, it)| it.needs.iter().copied().eq(index.checked_sub(1))) {
            return all.iter().for_each(|action| self.action(action));
        }
        self.add_fork("actions".to_owned(), BarrierRule::Graph, None, |this, graph| {
            let mut branches: Vec<Branch> = Vec::new();
            for action in all {
                let id = format!("before-{}", action.name());
                let needs = action.needs.iter().copied().collect::<Vec<_>>();
                let branch = this.add_branch(graph, action.name(), |this| {
                    this.add_gather(id, graph, &needs, (Needs::All, None), &mut branches);
                    this.action(action);
                });
                branches.push(branch);
            }
            branches
        });
    }

    fn action(&mut self, action: &Resolved) {
        let settings = &action.action.settings;
        let grouping = self.grouping(action);
        if settings.kind == Kind::Llm && settings.granularity.is_some_and(|it| it != Granularity::Record) {
            self.report.has_no_effect(
                &action.action.at.join("granularity"),
                "a model is given one record at a time, whatever the `granularity`",
            );
        }
        if grouping.is_none() && self.declared_granularity(action) == Some(Granularity::File) {
            let message =
                "the function is declared for a whole file, but the workflow's `granularity` gives it one record";
            self.report.warning(&action.action.at, FaultCode::NoEffect, message, "give the action `granularity: file`");
        }
        if settings.effect.is_some() && settings.kind != Kind::Tool {
            self.report.error(
                &action.action.at.join("effect"),
                FaultCode::InvalidValue,
                "only a tool has an `effect`",
                "remove it",
            );
        }
        self.warn_of_a_reducer_for_each_record(action);
        if action.needs.is_empty() {
            self.assign(GIVEN, Expr::name(ROWS));
        } else {
            let join = self.join(action);
            self.compute(GIVEN, join);
        }
        if !self.reduces_parts(action) {
            return self.apply(action, grouping, "");
        }
        self.compute(HAS_PARTS, Operation::HasParts(GIVEN.to_owned()));
        self.branch_on(
            Expr::name(HAS_PARTS),
            |this| this.apply(action, Some(Grouping::Root), "-to-parts"),
            |this| this.apply(action, None, ""),
        );
    }

    /// Makes the action's records of those that it is given. `suffix` tells its steps from those of another way to do so.
    fn apply(&mut self, action: &Resolved, grouping: Option<Grouping>, suffix: &str) {
        let settings = &action.action.settings;
        let all = self.all;
        self.assign(PREVIOUS, Expr::name(GIVEN));
        self.compute(PREVIOUS, Operation::Live);
        let view = action.view(self.workflow, all, grouping.is_some(), self.report);
        self.for_each(action, &format!("records{suffix}"), |this| {
            this.guarded(action, |this| {
                this.compute(VIEW, Operation::View(view));
                this.set(PREVIOUS, &format!("`{VIEW}`.sent"));
                match settings.kind {
                    _ if grouping.is_some() => {}
                    Kind::Llm => this.llm(action),
                    Kind::Tool => this.tool(action, "", Convention::Record),
                    Kind::Hitl => this.review(action),
                }
                let is_exhausted =
                    if settings.kind == Kind::Llm { format!("`{IS_EXHAUSTED}`") } else { "false".to_owned() };
                this.set(PREVIOUS, &format!("{{output: previous, is_exhausted: {is_exhausted}}}"));
            })
        });
        let actions: Vec<_> = all.iter().map(|it| it.action).collect();
        let settlement = Settlement {
            records: GIVEN.to_owned(),
            namespace: action.name().to_owned(),
            field: settings.output_field.clone().unwrap_or_else(|| "raw_response".to_owned()),
            carried: if self.workflow.is_old {
                scope::paths(&actions, &settings.context_scope.passthrough)
            } else {
                Vec::new()
            },
            on_empty: settings.on_empty,
        };
        let operation = match grouping {
            None => Operation::Settle(settlement),
            Some(by) => {
                let screened = "$screened".to_owned();
                let groups = "$groups".to_owned();
                self.assign(&screened, Expr::name(PREVIOUS));
                self.compute(&groups, Operation::Group { records: GIVEN.to_owned(), by });
                self.assign(PREVIOUS, Expr::name(&groups));
                self.for_each(action, "groups", |this| {
                    this.set(PREVIOUS, "previous.items");
                    this.tool(action, suffix, Convention::Records);
                    this.set(PREVIOUS, "{output: coalesce(previous, [])}");
                });
                Operation::Ungroup { settlement, screened, groups }
            }
        };
        self.compute(&records_of(action), operation);
        self.set(PREVIOUS, "null");
    }

    /// Maps over `previous`, unless it holds only nulls.
    fn for_each(&mut self, action: &Resolved, what: &str, body: impl FnOnce(&mut Self)) {
        let settings = &action.action.settings;
        let choices = [
            settings.retry.as_ref().map(|it| it.on_exhausted),
            settings.reprompt.as_ref().map(|it| it.on_exhausted),
            settings.expect.as_ref().map(|it| it.on_exhausted),
        ];
        let each = Each {
            over: Expr::name(PREVIOUS),
            item: RECORD.to_owned(),
            at_once: if is_batched(settings) { RECORDS_IN_BATCHES } else { RECORDS_AT_ONCE },
            max_items: MAX_RECORDS,
            has_dependencies: false,
            on_failure: if choices.contains(&Some(Some(OnExhausted::Raise))) {
                OnItemFailure::Abort
            } else {
                OnItemFailure::NullEvenIfAll
            },
            counts_tasks: false,
        };
        self.branch_on(
            fixed("compact(previous)"),
            |this| this.add_map(format!("{what}-of-{}", action.name()), each, body),
            |_| (),
        );
    }

    /// The body gets the record as `previous`.
    fn guarded(&mut self, action: &Resolved, body: impl FnOnce(&mut Self)) {
        let Some(guard) = &action.action.settings.guard else { return body(self) };
        let at = action.action.at.join("guard");
        let content = format!("`{RECORD}`.content");
        let (holds, usual) = match guard.function() {
            Some(function) => {
                self.set(PREVIOUS, &content);
                self.call(action, "-guard", function, Convention::Plain);
                let call = self.nodes.len() - 1;
                self.assign(PASSES, Expr::name(PREVIOUS));
                if guard.passthrough_on_error != Some(false) {
                    let after_an_answer = std::mem::take(&mut self.open_ends);
                    let rescue = self.next_id();
                    self.set(PASSES, "true");
                    if let NodeKind::Step(step) = &mut self.nodes[call].kind {
                        step.rescue = Some(rescue);
                    }
                    self.open_ends.extend(after_an_answer);
                }
                (Expr::name(PASSES), OnFalse::Skip)
            }
            None => {
                let condition = action.condition(&guard.condition, &content, self.all, &at, self.report);
                self.compute(
                    PASSES,
                    Operation::Guard { condition, on_error: guard.passthrough_on_error != Some(false) },
                );
                (Expr::name(PASSES), OnFalse::Filter)
            }
        };
        let body = |this: &mut Self| {
            this.assign(PREVIOUS, Expr::name(RECORD));
            body(this)
        };
        let route = self.next_id().0 as usize;
        match guard.on_false.unwrap_or(usual) {
            OnFalse::Filter => self.branch_on(holds, body, |this| this.set(PREVIOUS, &quoted(Settlement::FILTERED))),
            OnFalse::Skip => self.branch_on(holds, body, |this| this.set(PREVIOUS, &quoted(Settlement::SKIPPED))),
            // It is told in the outcome's `branches_taken`.
            OnFalse::Warn => {
                let to = NodeId(self.next_id().0 + 1);
                let label = Some(format!("the guard of {} does not hold", action.name()));
                let arms = vec![
                    quorate_plan::Arm { when: holds, label: None, to },
                    quorate_plan::Arm { when: fixed("true"), label, to },
                ];
                self.add(NodeKind::Route { title: guard.condition.clone(), arms });
                body(self);
            }
        }
        if let NodeKind::Route { title, .. } = &mut self.nodes[route].kind {
            title.clone_from(&guard.condition);
        }
    }

    pub fn step(&mut self, action: &Resolved, suffix: &str, does: Action) {
        let retry = action.action.settings.retry.as_ref().filter(|it| it.enabled != Some(false));
        // A batch lets calls expire through no fault of theirs.
        let unasked_attempts = if matches!(&does, Action::Agent(agent) if agent.is_batched) { 3 } else { 1 };
        let backoff = Backoff { kind: BackoffKind::Exponential, base_ms: 1000, max_ms: 60_000, ..Backoff::default() };
        let retry = RetryPolicy {
            max_attempts: retry.map_or(unasked_attempts, |it| it.max_attempts.unwrap_or(3).clamp(1, 10)),
            backoff,
        };
        let id = format!("{}{suffix}", as_name(action.name()));
        if let Some(other) = self.all.iter().find(|other| !suffix.is_empty() && other.name() == id) {
            let message = format!("`{id}` is also the name of a step of `{}`", action.name());
            self.report.error(&other.action.at.join("name"), FaultCode::Duplicate, message, "rename it");
        }
        self.add(NodeKind::Step(Step::new(id, does, self.id.clone(), retry)));
    }

    pub fn call(&mut self, action: &Resolved, suffix: &str, function: &str, convention: Convention) {
        let mut homes: Vec<_> = self
            .workflow
            .tool_files
            .iter()
            .filter(|file| file.granularity_of(function).is_some())
            .map(|it| &it.path)
            .collect();
        homes.sort();
        homes.dedup();
        let at = &action.action.at;
        match homes[..] {
            [] => self.report.warning(
                at,
                FaultCode::UnknownFunction,
                format!("no tool file has a function `{function}`"),
                "add it, or stub it",
            ),
            [one, other, ..] => {
                let message = format!("both {} and {} have a function `{function}`", one.display(), other.display());
                self.report.error(at, FaultCode::Duplicate, message, "rename one")
            }
            [_] => {}
        }
        let transport = Transport::Function { host: self.id.clone(), name: function.to_owned(), convention };
        let seconds = action.action.settings.max_execution_time.unwrap_or(DEFAULT_TOOL_SECONDS);
        let declared =
            self.all.iter().filter(|it| it.function() == Some(function)).filter_map(|it| it.action.settings.effect);
        let effect = declared.max_by_key(|effect| *effect == Effect::Write).unwrap_or(Effect::Read);
        let tool = Arc::new(Tool::plain(function, transport, effect, u64::from(seconds) * 1000));
        self.tools.insert(function.to_owned(), tool.clone());
        self.step(action, suffix, Action::Tool(ToolUse { tool, callback: None }));
    }

    fn tool(&mut self, action: &Resolved, suffix: &str, convention: Convention) {
        let Some(function) = self.report.require(&action.action.settings.function, &action.action.at, "impl") else {
            return;
        };
        self.checked(action, |this| {
            this.call(action, suffix, function.rsplit('.').next().unwrap_or_default(), convention);
            if let Some(Ok(schema)) = action.schema.as_ref().map(|it| Schema::parse(schemas::of_tool_output(it))) {
                this.add(NodeKind::Check { schema, name: action.name().to_owned(), code: "OUTPUT_INVALID".to_owned() });
            }
        });
    }

    /// The agent of an action, with no words yet.
    pub fn agent(&mut self, action: &Resolved, model: Option<&str>) -> Agent {
        let settings = &action.action.settings;
        let model = match (&settings.model_vendor, model.or(settings.model_name.as_deref())) {
            (Some(vendor), Some(model)) => {
                let (name, is_known) =
                    self.project.add_model(vendor, model, settings.base_url.as_deref(), settings.api_key.as_deref());
                if !is_known {
                    let remedy = format!("set QUORATE_MODEL, add [models.\"{name}\"] to quorate.toml, or use stubs");
                    self.report.warning(
                        &At::default(),
                        FaultCode::NoEffect,
                        format!("the vendor `{vendor}` is not supported"),
                        remedy,
                    );
                }
                name
            }
            _ => "default".to_owned(),
        };
        let role = action.action.base.clone();
        let version = self.workflow.version.to_string();
        Agent { agent_id: role.clone(), role, version, model, max_reasks: 2, ..Agent::default() }
    }

    fn llm(&mut self, action: &Resolved) {
        let settings = &action.action.settings;
        let plain = self.agent(action, None);
        if settings.run_mode == Some(RunMode::Batch) && !is_batched(settings) {
            let message = "only OpenAI, Anthropic and Gemini are called in batches, so this action runs online";
            self.report.has_no_effect(&action.action.at.join("run_mode"), message);
        }
        let is_json = settings.json_mode != Some(false);
        let reprompt = settings.reprompt.as_ref();
        let Settings { top_p, frequency_penalty, presence_penalty, .. } = *settings;
        let sampling =
            Sampling { top_p, stop: Texts::list(&settings.stop).to_vec(), frequency_penalty, presence_penalty };
        let agent = Agent {
            instructions: action.prompt.clone(),
            output_schema: action.schema.clone().filter(|_| is_json).and_then(|schema| Schema::parse(schema).ok()),
            answers_in_text: !is_json,
            max_output_tokens: settings.max_tokens,
            temperature: settings.temperature,
            sampling: Some(sampling).filter(|it| *it != Sampling::default()),
            max_reasks: reprompt
                .and_then(|it| it.max_attempts)
                .map_or(plain.max_reasks, |attempts| attempts.clamp(1, 10) - 1),
            latency_budget_ms: settings.max_execution_time.map(|seconds| u64::from(seconds) * 1000),
            is_batched: is_batched(settings),
            ..plain
        };
        let mut results = Vec::new();
        for (function, number) in action.dispatched.iter().zip(1..) {
            self.set(PREVIOUS, &format!("`{VIEW}`.sent"));
            self.call(action, &format!("-dispatch-{number}"), function, Convention::Text);
            results.push(format!("{}: `{}-dispatch-{number}`", quoted(function), as_name(action.name())));
        }
        self.checked(action, |this| {
            let own = format!(
                "{{{DISPATCHED}: {{{}}}, {}: `{}`}}",
                results.join(", "),
                scope::FEEDBACK,
                super::checks::FEEDBACK
            );
            this.set(READABLE, &format!("merge(`{VIEW}`.readable, {own})"));
            this.set(PREVIOUS, &format!("`{VIEW}`.sent"));
            this.step(action, "", Action::Agent(agent.into()));
        });
    }

    fn review(&mut self, action: &Resolved) {
        let settings = &action.action.settings;
        let hitl = action.action.settings.hitl.clone().unwrap_or_default();
        let timeout_ms = u64::from(hitl.timeout.or(settings.hitl_timeout).unwrap_or(DEFAULT_REVIEW_SECONDS)) * 1000;
        let text = hitl.instructions.or(settings.intent.clone()).unwrap_or_default().trim().to_owned();
        self.step(action, "", Action::Confirm { text, terms: ApprovalTerms::anyone_within(timeout_ms) });
        self.set(PREVIOUS, "{hitl_status: if(previous.approved, 'approved', 'rejected'), user_comment: previous.reason, timestamp: previous.at}");
    }
}
