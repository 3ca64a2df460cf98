//! The contract file as types. The shipped JSON Schema is made from them, and their comments are its descriptions.
//!
//! Nearly every key is optional here, so that a missing one does not hide the faults of the others.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};

use quorate_plan::{
    Backoff, BudgetScope, ConflictResolution, Effect, Effort, JoinKind, Language, Missed, OnFailure, Overlap,
    TextFormat, VotingFunction, WaitFor,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

macro_rules! records {
    ($($item:item)*) => { $(#[derive(Deserialize, JsonSchema)] #[serde(deny_unknown_fields)] $item)* };
}

macro_rules! words {
    ($($item:item)*) => {
        $(#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)] #[serde(rename_all = "kebab-case")] $item)*
    };
}

records! {
    /// A Quorate workflow contract.
    #[expect(dead_code, reason = "the descriptive fields are checked for their type and presence only")]
    pub struct Contract {
        /// The workflow's identity across versions: letters, digits, `-` and `_`.
        pub workflow_id: Option<String>,
        /// A title for people to read.
        pub name: Option<String>,
        /// The area that it belongs to. It appears in the outcome's `source`.
        pub domain: Option<String>,
        /// What it is for. A model that is offered the workflow as a tool is told this.
        pub purpose: Option<String>,
        /// MAJOR.MINOR.PATCH.
        pub version: Option<String>,
        /// How runs start. A `human-command` run needs an initiator, and a `callback` one the run that it answers.
        pub trigger_type: Option<TriggerType>,
        /// A subject for `event`, a cron line for `schedule`, and otherwise a description of who starts runs.
        pub trigger_source: Option<TriggerSource>,
        /// A JSON Schema, or a map of field to type.
        pub input_contract: Option<Map<String, Value>>,
        /// Conditions on `input` that must all hold before a run starts.
        pub validation_rules: Option<Vec<String>>,
        /// The steps, and how they are put together.
        pub execution_pattern: Option<Pattern>,
        /// The agents that steps can use, each under its name.
        pub agent_roles: Option<Roles>,
        /// The tools that steps and agents can call, each under its name.
        pub tool_dependencies: Option<Tools>,
        /// Every tool that writes, and every subject that a `publish-event` step writes to.
        pub side_effects: Option<Vec<String>>,
        /// A list of gates before steps or tools, or `none` or `autonomous`.
        pub approval_requirements: Option<Approvals>,
        /// Limits on what a run and its children may use.
        pub budget: Option<Budget>,
        /// What the result must fit, and the events that announce it.
        pub output_contract: Option<Output>,
        /// Makes inputs that have one key into one run.
        pub idempotency_strategy: Option<Idempotency>,
        /// How often a step is tried, unless it has a policy of its own.
        pub retry_policy: Option<Retries>,
        /// Which errors are tried again, and what follows a failure.
        pub error_policy: Option<Errors>,
        /// What is recorded of each run. A release lists `execution_pattern`.
        pub observability_signals: Option<Vec<String>>,
        /// The hosts, programs and MCP servers that its tools reach.
        pub security_scope: Option<Vec<String>>,
        /// Limits the steps that are under way at once, among the runs that share a key.
        pub concurrency: Option<Concurrency>,
        /// The most steps that one run has under way at once, with all its maps, subgoals and children.
        pub max_concurrency: Option<NonZeroU32>,
        /// `high` demands a gate before every write.
        pub impact: Option<Impact>,
        /// The kind of work. `approval-gated` demands gates, as a high impact does.
        pub workflow_class: Option<WorkflowClass>,
        /// An id that it had elsewhere. Lists and searches find it by this too.
        pub legacy_id: Option<String>,
        /// What is gathered of each run: retrieval, groundedness, cost, risk_alignment or user_trust.
        pub requires_observability_families: Option<Vec<String>>,
        /// How patterns are nested. A release that nests them needs it.
        pub composition_notes: Option<String>,
        /// What users must do about a MAJOR version's incompatible changes.
        pub migration_notes: Option<String>,
        /// `false` keeps no record of what models were sent and what they replied.
        pub transcripts: Option<bool>,
        /// Runs with one `conversation_id` in their input take turns, and their agents see the turns before.
        pub conversation: Option<Conversation>,
        /// What its runs are filed under: each name with an expression over `input`. The label `tenant` says whose run it is.
        pub labels: Option<Map<String, Value>>,
        /// By default, normal.
        pub priority: Option<Priority>,
        /// Scores a sample of a fleet's runs, each after its outcome.
        pub scoring: Option<Scoring>,
    }

    pub struct Scoring {
        /// The share of the runs with a result that are scored, from 0 to 1.
        pub sample_rate: Option<f64>,
        /// The same as an evaluation's, such as `{contains: refund}` or `{judge: It is polite.}`.
        pub scorers: Option<Vec<Value>>,
    }

    pub struct Conversation {
        /// What a message does while a turn is under way. By default, it queues.
        pub on_message: Option<OnMessage>,
        /// The most earlier turns that a model is shown. By default, 50.
        pub window: Option<u32>,
    }

    /// A question to a person.
    pub struct Ask {
        /// A template. In a tool, each call gives the question instead.
        pub question: Option<String>,
        /// What the answer must fit. By default, it is text.
        pub schema: Option<Map<String, Value>>,
        /// Who may answer. By default, only the run's caller.
        pub reviewers: Option<Vec<String>>,
        /// By default, a day.
        pub timeout_ms: Option<NonZeroU64>,
        /// Whoever started the run is no reviewer. By default, true in a high-impact workflow.
        pub exclude_initiator: Option<bool>,
    }

    pub struct Handoff {
        /// The role that answers from then on.
        pub role: Option<String>,
        /// The people who answer from then on.
        pub reviewers: Option<Vec<String>>,
        /// How long each message waits for them. By default, a day.
        pub timeout_ms: Option<NonZeroU64>,
    }

    pub struct CronSource {
        /// A cron line, with a time zone after it unless that is UTC.
        pub cron: String,
        /// The input of each run. By default, an empty map.
        pub input: Option<Value>,
        /// What a slot does while an earlier slot's run is open. By default, it is skipped.
        pub overlap: Option<Overlap>,
        /// Which slots are made up for after no gateway was running. By default, the latest.
        pub missed: Option<Missed>,
    }

    pub struct Knowledge {
        /// A name that `quorate knowledge add` has made.
        pub collection: String,
        /// How many passages to get; by default 5.
        pub limit: Option<NonZeroU32>,
        /// For each tag, or `source`, an expression that gives the value to have, or a list of such.
        pub filter: Option<Map<String, Value>>,
        /// For a role, an expression that gives the text to search for. By default, its prompt.
        pub query: Option<String>,
    }

    #[derive(Default)]
    pub struct Role {
        /// A function that workers have registered. It gets the step's input, and answers in place of a model.
        pub function: Option<String>,
        /// A name from `quorate.toml`.
        pub model: Option<String>,
        /// The model to ask if `model` fails.
        pub fallback_model: Option<String>,
        /// A template for the system message.
        pub instructions: Option<String>,
        /// A template for the user message. By default it is the step's input.
        pub prompt: Option<String>,
        /// What the answer must fit: a JSON Schema, or a map of field to type. Without it, the answer is text.
        pub output_schema: Option<Map<String, Value>>,
        /// What its outcome events and the audit call it. By default, the role's name.
        pub agent_id: Option<String>,
        /// The agent's own version. By default, the workflow's.
        pub version: Option<String>,
        /// The tools that the model is shown.
        pub tools: Option<Vec<String>>,
        /// For some of those, a condition. Unless it holds for the step, the tool is neither shown nor run. It may read `tenant`.
        pub tools_when: Option<BTreeMap<String, String>>,
        /// In one step. By default, 10.
        pub max_tool_calls: Option<NonZeroU32>,
        /// What it remembers of its earlier exchanges.
        pub memory: Option<Memory>,
        /// A queue for the role's steps, in place of the workflow's.
        pub queue: Option<String>,
        /// The most tokens of one answer.
        pub max_output_tokens: Option<NonZeroU32>,
        /// From 0 to 2. By default, the provider's.
        pub temperature: Option<f64>,
        /// How much the model thinks before it answers.
        pub effort: Option<Effort>,
        /// Readers get the answer's text as it comes.
        pub stream: Option<bool>,
        /// `false` keeps the earlier turns of a conversation from it.
        pub history: Option<bool>,
        /// Passages of a collection go into its prompt.
        pub knowledge: Option<Knowledge>,
        /// Its calls go through its provider's batch API, which takes hours and costs half.
        pub batch: Option<bool>,
        /// How often an invalid answer is sent back to the model within one attempt.
        pub max_reasks: Option<u32>,
        /// The time that one attempt may take.
        pub latency_budget_ms: Option<NonZeroU64>,
    }

    pub struct Pattern {
        /// The kind of pattern. It decides which of the other keys apply.
        pub primary: Option<Primary>,
        /// How the patterns within it are nested.
        pub composition_notes: Option<String>,
        /// The time that the whole pattern may take.
        pub timeout_ms: Option<NonZeroU64>,
        /// The steps of a sequence, a graph, a map or a loop's round, or those that branches lead to.
        pub steps: Option<Vec<Task>>,
        /// In a pipeline, each item goes on to the next step without waiting for the others.
        pub streaming: Option<bool>,
        /// The tasks of `parallel`, which all start at once.
        pub tasks: Option<Vec<Task>>,
        /// When `parallel` goes on. By default, once all its tasks have ended.
        pub wait_for: Option<WaitFor>,
        /// A role, whose `decision` is read, or an expression.
        pub condition_source: Option<String>,
        /// The conditions of `conditional`, each with the step that it leads to.
        pub branches: Option<Vec<ConditionalBranch>>,
        /// The tasks that start at once.
        pub fan_out: Option<FanOut>,
        /// How their outputs become one.
        pub fan_in: Option<FanIn>,
        /// The most rounds of a loop.
        pub max_iterations: Option<NonZeroU32>,
        /// The loop ends once this holds. It reads the round's result as `output`.
        pub convergence_condition: Option<String>,
        /// The role that does each round, in place of `steps`.
        pub loop_agent_role: Option<String>,
        /// A word for the work of that role. It is the step's id too.
        pub task_class: Option<String>,
        /// The wait between two rounds.
        pub interval_ms: Option<u64>,
        /// What follows if the last round has not ended the loop.
        pub on_max_iterations_exceeded: Option<OnLimit>,
        /// The agents that vote.
        pub voters: Option<Vec<Task>>,
        /// How many votes a decision needs.
        pub quorum: Option<QuorumSize>,
        /// How votes are counted. By default, by majority.
        pub voting_function: Option<VotingFunction>,
        /// What follows if no decision gets its quorum. By default, the run fails.
        pub on_quorum_failure: Option<OnQuorumFailure>,
        /// What follows if voters disagree.
        pub conflict_resolution: Option<ConflictResolution>,
        /// The decisions that let the run go on: a list, or `any`.
        pub proceed_on: Option<Value>,
        /// The workflows that `hierarchical` starts as children.
        pub sub_workflows: Option<Vec<SubWorkflow>>,
        /// The role that writes, and then revises.
        pub producer_agent_role: Option<String>,
        /// The role that grades each draft.
        pub critic_agent_role: Option<String>,
        /// The grade at which a draft is good enough.
        pub quality_threshold: Option<Threshold>,
        /// What follows if the last draft is not good enough.
        pub on_threshold_not_met: Option<OnLimit>,
        /// The field of the critic's output that the producer is shown.
        pub critique_output_field: Option<String>,
        /// The list to map over. By default, the pattern's input.
        pub for_each: Option<String>,
        /// The name that an item is read by. By default, `item`.
        pub r#as: Option<String>,
        /// Items under way at once. By default, 64.
        pub max_concurrency: Option<NonZeroU32>,
        /// The most items that the list may have.
        pub max_items: Option<NonZeroU32>,
        /// Whether the map goes on with null for an item that fails.
        pub on_partial_failure: Option<OnPartialFailure>,
        /// The list to reduce. By default, the pattern's input.
        pub over: Option<String>,
        /// How many items one step of `reduce` takes. By default, 10.
        pub batch_size: Option<u32>,
        /// An expression for the list that a round has found. By default, its `findings`.
        pub findings: Option<String>,
        /// The fields that tell findings apart. By default, all.
        pub dedupe_by: Option<Vec<String>>,
        /// The loop ends after so many rounds in a row with nothing new. By default, 2.
        pub dry_rounds: Option<NonZeroU32>,
        /// Steps that get a round's new findings, and give those to keep.
        pub confirm: Option<Vec<Task>>,
        /// The role that writes the WorkPlan.
        pub planner_agent_role: Option<String>,
        /// The roles that subgoals may be given to.
        pub roles: Option<Vec<String>>,
        /// The tools that subgoals may call.
        pub tools: Option<Vec<String>>,
        /// The most subgoals of one WorkPlan. By default, 10.
        pub max_subgoals_per_wave: Option<NonZeroU32>,
        /// The most WorkPlans that `goal` carries out.
        pub max_plan_rounds: Option<NonZeroU32>,
        /// With `run`, each subgoal is a child run. By default, it is a step of this run.
        pub isolation: Option<Isolation>,
        /// The role that writes the result from the subgoals' results.
        pub synthesizer_agent_role: Option<String>,
    }

    /// A step, a parallel task or a voter.
    #[derive(Default)]
    pub struct Task {
        /// The name that later steps read its output by. By default, it is made of its role or its transform.
        pub step_id: Option<String>,
        /// In a draft, it follows from `agent_role`, `transform` or `function_ref`. A release spells it out.
        pub step_type: Option<StepType>,
        /// The role that does the step.
        pub agent_role: Option<String>,
        /// A word for the work that the step does.
        pub task_class: Option<String>,
        /// Replaces the role's prompt.
        pub prompt: Option<String>,
        /// Replaces the role's model.
        pub model: Option<String>,
        /// What the step's input must fit.
        pub input_schema: Option<Map<String, Value>>,
        /// What its output must fit. It replaces the role's schema.
        pub output_schema: Option<Map<String, Value>>,
        /// The built-in transform that a deterministic step applies.
        pub transform: Option<String>,
        /// The tool that a deterministic step calls.
        pub function_ref: Option<String>,
        /// The settings of its transform.
        pub settings: Option<TransformSettings>,
        /// The step submits a job with its tool, and waits for the job's reply.
        pub callback: Option<Callback>,
        /// A pattern that stands in the step's place.
        pub execution_pattern: Option<Box<Pattern>>,
        /// The steps that must end before it starts.
        pub depends_on: Option<Vec<String>>,
        /// The step is skipped unless this holds.
        pub when: Option<String>,
        /// The step's input: an expression, or a map or list of them. By default it is `previous`.
        pub with: Option<Value>,
        /// The time that the step may take, with all its attempts.
        pub timeout_ms: Option<NonZeroU64>,
        /// Replaces the contract's, for this step.
        pub retry_policy: Option<Retries>,
        /// Lets a write go ahead after a partial result.
        pub accept_partial: Option<bool>,
        /// Repeats a voter.
        pub count: Option<NonZeroU32>,
        /// What a voter's vote counts for in a weighted vote. By default, 1.
        pub weight: Option<f64>,
        /// The group of voters that it belongs to.
        pub silo: Option<String>,
        /// Runs the step for each item of this list.
        pub for_each: Option<String>,
        /// The name that an item is read by. By default, `item`.
        pub r#as: Option<String>,
        /// Items under way at once. By default, 64.
        pub max_concurrency: Option<NonZeroU32>,
        /// The most items that the list may have.
        pub max_items: Option<NonZeroU32>,
        /// Whether the map goes on with null for an item that fails.
        pub on_partial_failure: Option<OnPartialFailure>,
        /// In a graph, which of `depends_on` the step needs. By default, all.
        pub join: Option<JoinRule>,
        /// In a graph, the step fails unless exactly so many predecessors gave a result.
        pub expected_predecessors: Option<NonZeroU32>,
        /// Code that runs in a sandbox, as the step.
        pub code: Option<Code>,
        /// For so long, other runs that would ask the step the same thing take its result.
        pub cache_ms: Option<NonZeroU64>,
        /// Neither a planner nor `tune` may change the step or get round it.
        pub anchor: Option<bool>,
        /// The text of the step's role also streams to a page's token.
        pub public: Option<bool>,
        /// The step's output is a person's answer.
        pub ask: Option<Ask>,
        /// Whether a person is asked when it has failed for good. By default, as `error_policy` says.
        pub on_failure: Option<OnStepFailure>,
    }

    pub struct Code {
        /// The language of `source`.
        pub language: Language,
        /// It reads JSON from standard input, and writes JSON to standard output.
        pub source: String,
        /// By default, 256.
        pub memory_mb: Option<NonZeroU32>,
        /// By default, 30 s.
        pub timeout_ms: Option<NonZeroU64>,
    }

    pub struct JoinQuorum {
        /// How many of its predecessors must give a result.
        pub quorum: NonZeroU32,
    }

    pub struct TransformSettings {
        /// What the value must fit, or is brought into.
        pub schema: Option<Map<String, Value>>,
        /// Old field name to new.
        pub rename: Option<BTreeMap<String, String>>,
        /// The format of the text that is read.
        pub from: Option<TextFormat>,
        /// The format of the text that is written.
        pub to: Option<TextFormat>,
        /// An expression for the first list of a join.
        pub left: Option<String>,
        /// An expression for the second list.
        pub right: Option<String>,
        /// The field that rows are joined by.
        pub on: Option<String>,
        /// That field in the second list, if it has another name there.
        pub right_on: Option<String>,
        /// Whether a join keeps the rows of the first list that match nothing.
        pub kind: Option<JoinKind>,
        /// An expression for what is looked up.
        pub key: Option<String>,
        /// The value for each key.
        pub table: Option<Map<String, Value>>,
        /// The value for a key that the table lacks. Without it, that fails the step.
        pub default: Option<Value>,
        /// The field that is added to the input. Without it, the output is the value itself.
        pub into: Option<String>,
        /// The fields to set, each with an expression.
        pub fields: Option<Map<String, Value>>,
        /// What each item becomes: an expression over `item`, or a map of them.
        pub each: Option<Value>,
        /// A condition on `item`. Those that it holds for are kept.
        pub keep: Option<String>,
        /// An expression over `item` that tells items apart. By default, the whole item.
        pub by: Option<String>,
        /// The subject that the event is published on.
        pub subject: Option<String>,
        /// The most characters in a chunk.
        pub size: Option<NonZeroU32>,
        /// How many characters a chunk shares with the one before.
        pub overlap: Option<u32>,
    }

    pub struct ConditionalBranch {
        /// The value that selects this branch, or `default`.
        pub condition: Value,
        /// A step under `steps`, `hitl-review`, `dead-letter`, or a role.
        pub next_step: String,
    }

    pub struct FanOut {
        /// The tasks, which all start at once.
        pub tasks: Option<Vec<Task>>,
        /// How long they are waited for.
        pub timeout_ms: Option<NonZeroU64>,
        /// Whether the run goes on with the others' outputs if a task fails.
        pub on_partial_failure: Option<OnPartialFailure>,
    }

    pub struct FanIn {
        /// How the outputs are put together.
        pub aggregation: Option<Aggregation>,
        /// For `custom-reducer-ref`: an expression, or a map of them, over `previous`, the outputs by task id.
        pub reducer: Option<Value>,
        /// The role that writes one result of the outputs.
        pub aggregator_agent_role: Option<String>,
    }

    pub struct QuorumSize {
        /// The votes, or the weight, that a decision needs.
        pub required: Option<f64>,
        /// The number of voters. It is checked against `voters`.
        pub of_total: Option<u32>,
    }

    pub struct SubWorkflow {
        /// The workflow to start.
        pub workflow_id: String,
        /// A version, a range such as `^1.2`, or an alias. By default, the current version.
        pub version: Option<String>,
        /// Children of one phase start after those of the phase before. By default, `execution`.
        pub phase: Option<Phase>,
        /// With `none`, the parent goes on without its result.
        pub wait_for: Option<ChildWait>,
        /// The children, by their workflows' ids, that must end before it starts.
        pub depends_on: Option<Vec<String>>,
        /// Its input: an expression, or a map or list of them. By default, the pattern's input.
        pub with: Option<Value>,
        /// How long it is waited for.
        pub timeout_ms: Option<NonZeroU64>,
    }

    pub struct Threshold {
        /// A field of the critic's output.
        pub metric: String,
        /// The lowest grade that is good enough.
        pub minimum: f64,
    }

    pub struct Output {
        /// What the result must fit: a JSON Schema, or a map of field to type.
        pub result_schema: Option<Map<String, Value>>,
        /// The events that are published when a run succeeds.
        pub emitted_events: Option<Vec<Emitted>>,
        /// With `partial`, even a run in which nothing failed ends as that.
        pub outcome_status_on_success: Option<SuccessStatus>,
        /// Conditions on `result`, `input` or any step. If one holds, the run is `partial`.
        pub partial_failure_conditions: Option<Vec<String>>,
        /// The share of `response_finalized` events that are also sent for review. By default, 0.05.
        pub review_sample_rate: Option<f64>,
    }

    pub struct EmittedDetails {
        /// The subject that it is published on.
        pub subject: String,
        /// It is published only if this holds. It reads `result`.
        pub when: Option<String>,
        /// An expression, or a map of them. By default it is the run's result.
        pub data: Option<Value>,
        /// It is also emitted when the run ends in `partial`.
        pub accept_partial: Option<bool>,
    }

    pub struct Idempotency {
        /// An expression over `input`, or a list of them. Without it, the trigger's `source` and `id` are the key.
        pub key: Option<Value>,
    }

    #[derive(Clone)]
    pub struct Retries {
        /// The first attempt counts.
        pub max_attempts: Option<NonZeroU32>,
        /// The waits between attempts.
        pub backoff: Option<Backoff>,
        /// A description. Writes are undone by their tools' own `compensation`.
        pub compensation: Option<Value>,
    }

    pub struct Errors {
        /// Error codes that are never retried.
        pub fatal: Option<Vec<String>>,
        /// Error codes that are retried although they would not be.
        pub recoverable: Option<Vec<String>>,
        /// What follows a failure: a dead letter, an escalation, or a step that is held for a person.
        pub on_failure: Option<OnFailure>,
        /// Who decides on escalations and held steps. It is named in the outcome's `escalation.target`.
        pub escalate_to: Option<String>,
        /// How long an escalation waits. By default, a day.
        pub escalation_timeout_ms: Option<NonZeroU64>,
        /// Whoever started the run may not approve an escalation. By default, true in a high-impact workflow.
        pub exclude_initiator: Option<bool>,
    }

    pub struct Tool {
        /// What a model is told of it.
        pub description: Option<String>,
        /// The tool is a request to this address.
        pub http: Option<Http>,
        /// The tool is this program.
        pub command: Option<Command>,
        /// The tool is one of an MCP server's.
        pub mcp: Option<Mcp>,
        /// A function that workers have registered.
        pub function: Option<String>,
        /// It puts its `question` to a person.
        pub ask: Option<Ask>,
        /// With it, an agent hands its step, and the conversation, to another role or to people.
        pub handoff: Option<Handoff>,
        /// With it, the tool searches a collection for its `query`.
        pub knowledge: Option<Knowledge>,
        /// Whether a call changes anything outside. A write is never made twice unless it is `idempotent`.
        pub effect: Option<Effect>,
        /// It takes an idempotency key, so a call of unknown result may be sent again.
        pub idempotent: Option<bool>,
        /// What the arguments must fit. A model is shown it.
        pub input_schema: Option<Map<String, Value>>,
        /// What the reply must fit.
        pub output_schema: Option<Map<String, Value>>,
        /// For one call. By default, 30 s.
        pub timeout_ms: Option<NonZeroU64>,
        /// An expression over `arguments`, or a list of them. Writes for which it is equal take turns.
        pub lock: Option<Value>,
        /// The call that undoes this write if the run fails later.
        pub compensation: Option<Undo>,
        /// Who may settle a write that is in doubt. By default, the approvers of the gates before it.
        pub approvers: Option<Vec<String>>,
        /// Whoever started the run may not settle a write that is in doubt.
        pub exclude_initiator: Option<bool>,
        /// A queue for the steps that call it, in place of the workflow's.
        pub queue: Option<String>,
    }

    pub struct Http {
        /// By default, POST.
        pub method: Option<String>,
        /// After the host it may hold `{{ arguments.field }}` and `${VARIABLE}`, as headers may.
        pub url: String,
        /// Sent with each request. A value may name a secret, as `${NAME}`.
        pub headers: Option<BTreeMap<String, String>>,
    }

    pub struct Command {
        /// The program and its words. It reads the arguments from standard input.
        pub run: Vec<String>,
        /// The variables that it is given.
        pub env: Option<Vec<String>>,
    }

    pub struct Mcp {
        /// A name from `quorate.toml`.
        pub server: String,
        /// The server's name for the tool.
        pub tool: String,
    }

    pub struct Undo {
        /// The tool that undoes the write.
        pub tool: String,
        /// A map of expressions over the `arguments` and the `result` of the call to undo.
        pub with: Option<Value>,
    }

    pub struct Callback {
        /// What the job's reply must fit.
        pub schema: Option<Map<String, Value>>,
        /// How long the step waits for the reply.
        pub timeout_ms: NonZeroU64,
        /// The variable that holds the key which replies are signed with.
        pub secret_env: String,
    }

    pub struct Gate {
        /// A step, or a tool, each of whose calls then passes the gate.
        pub before: String,
        /// The gate applies unless this is certainly false.
        pub when: Option<String>,
        /// By default, escalate.
        pub decision: Option<GateDecision>,
        /// A role whose `decision` is allow, escalate or block.
        pub policy: Option<String>,
        /// By default, anyone.
        pub approvers: Option<Vec<String>>,
        /// By default, a day.
        pub timeout_ms: Option<NonZeroU64>,
        /// Whoever started the run may not answer. By default, true in a high-impact workflow.
        pub exclude_initiator: Option<bool>,
        /// The fields that an approver may correct. A dot leads into a field.
        pub editable: Option<Vec<String>>,
        /// How many different people must approve. By default, 1.
        pub required_approvals: Option<NonZeroU32>,
        /// `skip` lets the run go on without the step or the call. By default, a rejection ends it.
        pub on_reject: Option<OnReject>,
        /// Whom it passes to when its time runs out.
        pub on_timeout: Option<LaterApprovers>,
    }

    pub struct LaterApprovers {
        /// The names or groups that may decide from then on.
        pub approvers: Vec<String>,
        /// By default, as long as the first had.
        pub timeout_ms: Option<NonZeroU64>,
    }

    pub struct Budget {
        /// Whether it is each run's own, or is shared by the runs of a batch.
        pub scope: Option<BudgetScope>,
        /// The most tokens, in and out together.
        pub tokens: Option<NonZeroU64>,
        /// In the unit of the models' prices in `quorate.toml`.
        pub cost: Option<f64>,
        /// Calls to models and tools.
        pub invocations: Option<NonZeroU64>,
        /// Levels of sub-workflows.
        pub depth: Option<u32>,
        /// Whether running out fails the step, or asks a person for more.
        pub on_exhausted: Option<OnExhausted>,
        /// The names or groups that may grant more.
        pub approvers: Option<Vec<String>>,
        /// How long a request for more waits for them.
        pub timeout_ms: Option<NonZeroU64>,
        /// Whoever started the run may not answer. By default, true in a high-impact workflow.
        pub exclude_initiator: Option<bool>,
    }

    pub struct Memory {
        /// An expression, or a list of them. Without it, the memory lasts for one run.
        pub namespace: Option<Value>,
        /// Workflows that give the same name, and an equal namespace, share one memory. By default, each has its own.
        pub shared: Option<String>,
        /// How many of the latest exchanges go into the conversation.
        pub window: Option<u32>,
        /// How many older ones are found by meaning.
        pub recall: Option<NonZeroU32>,
        /// A name from `quorate.toml`.
        pub embedding_model: Option<String>,
    }

    /// At most `limit` steps run at once among the runs that share a key.
    pub struct Concurrency {
        /// An expression over `input`. Without it, all runs of the workflow share the limit.
        pub key: Option<Value>,
        /// The most steps at once for one key.
        pub limit: NonZeroU32,
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum TriggerSource {
    Text(String),
    Cron(CronSource),
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Roles {
    Names(Vec<String>),
    Declared(BTreeMap<String, Option<Role>>),
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Emitted {
    Subject(String),
    Detailed(EmittedDetails),
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Tools {
    /// Only the empty list, which declares none, is of any use.
    Names(Vec<String>),
    Declared(BTreeMap<String, Tool>),
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Approvals {
    None(#[expect(dead_code, reason = "either word declares that there is no gate")] NoApproval),
    Gates(Vec<Gate>),
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum JoinRule {
    Word(JoinWord),
    Quorum(JoinQuorum),
}

words! {
    pub enum Priority { Normal, Urgent }
    pub enum JoinWord { All, Any, Available }
    pub enum Isolation { Nested, Run }
    pub enum NoApproval { None, Autonomous }
    pub enum GateDecision { Escalate, Block }
    pub enum OnReject { End, Skip }
    pub enum OnStepFailure { Fail, Hold }
    pub enum OnMessage { Queue, Interrupt }
    pub enum OnExhausted { Fail, Escalate }
    pub enum TriggerType { Event, Schedule, HumanCommand, ApiCall, Callback }
    pub enum Impact { Low, Medium, High }
    pub enum WorkflowClass { Operational, DecisionSupport, ApprovalGated, AsynchronousCallback, MonitoringAndAlerting }
    pub enum StepType { AgentDriven, Deterministic }
    pub enum OnLimit { Escalate, AcceptLast, Abort }
    pub enum OnQuorumFailure { Abort, Escalate, AcceptPlurality }
    pub enum OnPartialFailure { ProceedWithAvailable, Abort }
    pub enum Aggregation { MergeAll, FirstWins, CustomReducerRef }
    pub enum Phase { PreExecution, Execution, PostExecution }
    pub enum ChildWait { Completion, None }
    pub enum SuccessStatus { Success, Partial }
    pub enum Primary {
        Sequential, Parallel, Conditional, FanOutFanIn, Iterative, Consensus, Hierarchical, Pipeline, ReflectAndRevise,
        Graph, Map, Reduce, Verify, UntilDry, Plan, Expand, Goal,
    }
}
