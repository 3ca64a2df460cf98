// Generated from contract.schema.json and openapi.json by `sdk/check --write-types`.

export type TriggerType = "event" | "schedule" | "human-command" | "api-call" | "callback";
export type TriggerSource = string | CronSource;
/**
 * What a slot does while the run of an earlier one is open.
 */
export type Overlap = "skip" | "wait" | "allow";
/**
 * Which of the slots that passed while no gateway was running are made up for.
 */
export type Missed = "skip" | "latest" | "all";
export type Primary =
  | "sequential"
  | "parallel"
  | "conditional"
  | "fan-out-fan-in"
  | "iterative"
  | "consensus"
  | "hierarchical"
  | "pipeline"
  | "reflect-and-revise"
  | "graph"
  | "map"
  | "reduce"
  | "verify"
  | "until-dry"
  | "plan"
  | "expand"
  | "goal";
export type StepType = "agent-driven" | "deterministic";
export type TextFormat = "json" | "jsonl" | "yaml" | "csv";
export type JoinKind = "inner" | "left";
export type BackoffKind = "fixed" | "linear" | "exponential";
export type OnPartialFailure = "proceed-with-available" | "abort";
export type JoinRule = JoinWord | JoinQuorum;
export type JoinWord = "all" | "any" | "available";
export type Language = "python" | "shell";
export type OnStepFailure = "fail" | "hold";
export type WaitFor = "all" | "first-success" | "first-completion";
export type Aggregation = "merge-all" | "first-wins" | "custom-reducer-ref";
export type OnLimit = "escalate" | "accept-last" | "abort";
export type VotingFunction = "majority" | "weighted" | "unanimous";
export type OnQuorumFailure = "abort" | "escalate" | "accept-plurality";
export type ConflictResolution = "majority" | "silo-enforcement" | "escalate";
export type Phase = "pre-execution" | "execution" | "post-execution";
export type ChildWait = "completion" | "none";
export type Isolation = "nested" | "run";
export type Roles =
  | string[]
  | {
      [k: string]: Role;
    };
/**
 * How much a model thinks before it answers.
 */
export type Effort = "none" | "minimal" | "low" | "medium" | "high" | "xhigh" | "max";
export type Tools =
  | string[]
  | {
      [k: string]: Tool;
    };
export type Effect = "pure" | "read" | "write";
export type Approvals = NoApproval | Gate[];
export type NoApproval = "none" | "autonomous";
export type GateDecision = "escalate" | "block";
export type OnReject = "end" | "skip";
export type BudgetScope = "run" | "batch";
export type OnExhausted = "fail" | "escalate";
export type Emitted = string | EmittedDetails;
export type SuccessStatus = "success" | "partial";
export type OnFailure = "dead-letter" | "escalate" | "hold";
export type Impact = "low" | "medium" | "high";
export type WorkflowClass =
  "operational" | "decision-support" | "approval-gated" | "asynchronous-callback" | "monitoring-and-alerting";
export type OnMessage = "queue" | "interrupt";
export type Priority = "normal" | "urgent";
export type ActionKind =
  | "deploy"
  | "set-alias"
  | "pause"
  | "resume"
  | "rollback"
  | "cancel"
  | "rerun"
  | "replay"
  | "drop-letter"
  | "erase"
  | "forget"
  | "create-key"
  | "revoke-key"
  | "set-cap"
  | "unset-cap"
  | "set-setting"
  | "unset-setting"
  | "add-knowledge"
  | "remove-knowledge";
export type Status = "success" | "partial" | "failure" | "blocked" | "escalated" | "timeout" | "cancelled";
export type State =
  "open" | "lost" | "success" | "partial" | "failure" | "blocked" | "escalated" | "timeout" | "cancelled";
export type Scope = "trigger" | "read" | "approve" | "admin";
export type Spender = "tenant" | "workflow";
export type Period = "day" | "month";
export type WhenReached = "hold" | "refuse";
/**
 * Something that was said or done in a run.
 */
export type Item = MessageItem | ToolCallItem | QuestionItem | AnswerItem | ReplyItem;
export type LetterKind = "failed" | "refused" | "compensation" | "trigger" | "unreadable";
export type Severity = "error" | "warning";
/**
 * With `erasing`, a ledger has yet to finish, and does so by itself.
 */
export type ErasureState = "listed" | "erased" | "erasing";
export type Rating = "good" | "bad";
export type NodeKind = "start" | "agent" | "tool" | "gate" | "call" | "route" | "fork" | "join" | "barrier" | "end";
export type StepState =
  | "success"
  | "partial"
  | "failure"
  | "blocked"
  | "escalated"
  | "timeout"
  | "cancelled"
  | "approval"
  | "question"
  | "callback"
  | "effect"
  | "turn"
  | "batch"
  | "child"
  | "running"
  | "timer"
  | "paused"
  | "queued";
/**
 * A change to a step's text. The first that a reader is told of a step is a reset.
 */
export type TextEvent = TextReset | TextDelta | TextEnd;

/**
 * A Quorate workflow contract.
 */
export interface Contract {
  /**
   * The workflow's identity across versions: letters, digits, `-` and `_`.
   */
  workflow_id: string;
  /**
   * A title for people to read.
   */
  name?: string;
  /**
   * The area that it belongs to. It appears in the outcome's `source`.
   */
  domain?: string;
  /**
   * What it is for. A model that is offered the workflow as a tool is told this.
   */
  purpose?: string;
  /**
   * MAJOR.MINOR.PATCH.
   */
  version?: string;
  trigger_type?: TriggerType;
  trigger_source?: TriggerSource;
  /**
   * A JSON Schema, or a map of field to type.
   */
  input_contract?: {
    [k: string]: unknown;
  };
  /**
   * Conditions on `input` that must all hold before a run starts.
   */
  validation_rules?: string[];
  execution_pattern: Pattern;
  agent_roles?: Roles;
  tool_dependencies?: Tools;
  /**
   * Every tool that writes, and every subject that a `publish-event` step writes to.
   */
  side_effects?: string[];
  approval_requirements?: Approvals;
  budget?: Budget;
  output_contract?: Output;
  idempotency_strategy?: Idempotency;
  retry_policy?: Retries;
  error_policy?: Errors;
  /**
   * What is recorded of each run. A release lists `execution_pattern`.
   */
  observability_signals?: string[];
  /**
   * The hosts, programs and MCP servers that its tools reach.
   */
  security_scope?: string[];
  concurrency?: Concurrency;
  /**
   * The most steps that one run has under way at once, with all its maps, subgoals and children.
   */
  max_concurrency?: number;
  impact?: Impact;
  workflow_class?: WorkflowClass;
  /**
   * An id that it had elsewhere. Lists and searches find it by this too.
   */
  legacy_id?: string;
  /**
   * What is gathered of each run: retrieval, groundedness, cost, risk_alignment or user_trust.
   */
  requires_observability_families?: string[];
  /**
   * How patterns are nested. A release that nests them needs it.
   */
  composition_notes?: string;
  /**
   * What users must do about a MAJOR version's incompatible changes.
   */
  migration_notes?: string;
  /**
   * `false` keeps no record of what models were sent and what they replied.
   */
  transcripts?: boolean;
  conversation?: Conversation;
  /**
   * What its runs are filed under: each name with an expression over `input`. The label `tenant` says whose run it is.
   */
  labels?: {
    [k: string]: unknown;
  };
  priority?: Priority;
  scoring?: Scoring;
}
export interface CronSource {
  /**
   * A cron line, with a time zone after it unless that is UTC.
   */
  cron: string;
  /**
   * The input of each run. By default, an empty map.
   */
  input?: unknown;
  overlap?: Overlap;
  missed?: Missed;
}
export interface Pattern {
  primary?: Primary;
  /**
   * How the patterns within it are nested.
   */
  composition_notes?: string;
  /**
   * The time that the whole pattern may take.
   */
  timeout_ms?: number;
  /**
   * The steps of a sequence, a graph, a map or a loop's round, or those that branches lead to.
   */
  steps?: Task[];
  /**
   * In a pipeline, each item goes on to the next step without waiting for the others.
   */
  streaming?: boolean;
  /**
   * The tasks of `parallel`, which all start at once.
   */
  tasks?: Task[];
  wait_for?: WaitFor;
  /**
   * A role, whose `decision` is read, or an expression.
   */
  condition_source?: string;
  /**
   * The conditions of `conditional`, each with the step that it leads to.
   */
  branches?: ConditionalBranch[];
  fan_out?: FanOut;
  fan_in?: FanIn;
  /**
   * The most rounds of a loop.
   */
  max_iterations?: number;
  /**
   * The loop ends once this holds. It reads the round's result as `output`.
   */
  convergence_condition?: string;
  /**
   * The role that does each round, in place of `steps`.
   */
  loop_agent_role?: string;
  /**
   * A word for the work of that role. It is the step's id too.
   */
  task_class?: string;
  /**
   * The wait between two rounds.
   */
  interval_ms?: number;
  on_max_iterations_exceeded?: OnLimit;
  /**
   * The agents that vote.
   */
  voters?: Task[];
  quorum?: QuorumSize;
  voting_function?: VotingFunction;
  on_quorum_failure?: OnQuorumFailure;
  conflict_resolution?: ConflictResolution;
  /**
   * The decisions that let the run go on: a list, or `any`.
   */
  proceed_on?: unknown;
  /**
   * The workflows that `hierarchical` starts as children.
   */
  sub_workflows?: SubWorkflow[];
  /**
   * The role that writes, and then revises.
   */
  producer_agent_role?: string;
  /**
   * The role that grades each draft.
   */
  critic_agent_role?: string;
  quality_threshold?: Threshold;
  on_threshold_not_met?: OnLimit;
  /**
   * The field of the critic's output that the producer is shown.
   */
  critique_output_field?: string;
  /**
   * The list to map over. By default, the pattern's input.
   */
  for_each?: string;
  /**
   * The name that an item is read by. By default, `item`.
   */
  as?: string;
  /**
   * Items under way at once. By default, 64.
   */
  max_concurrency?: number;
  /**
   * The most items that the list may have.
   */
  max_items?: number;
  on_partial_failure?: OnPartialFailure;
  /**
   * The list to reduce. By default, the pattern's input.
   */
  over?: string;
  /**
   * How many items one step of `reduce` takes. By default, 10.
   */
  batch_size?: number;
  /**
   * An expression for the list that a round has found. By default, its `findings`.
   */
  findings?: string;
  /**
   * The fields that tell findings apart. By default, all.
   */
  dedupe_by?: string[];
  /**
   * The loop ends after so many rounds in a row with nothing new. By default, 2.
   */
  dry_rounds?: number;
  /**
   * Steps that get a round's new findings, and give those to keep.
   */
  confirm?: Task[];
  /**
   * The role that writes the WorkPlan.
   */
  planner_agent_role?: string;
  /**
   * The roles that subgoals may be given to.
   */
  roles?: string[];
  /**
   * The tools that subgoals may call.
   */
  tools?: string[];
  /**
   * The most subgoals of one WorkPlan. By default, 10.
   */
  max_subgoals_per_wave?: number;
  /**
   * The most WorkPlans that `goal` carries out.
   */
  max_plan_rounds?: number;
  isolation?: Isolation;
  /**
   * The role that writes the result from the subgoals' results.
   */
  synthesizer_agent_role?: string;
}
/**
 * A step, a parallel task or a voter.
 */
export interface Task {
  /**
   * The name that later steps read its output by. By default, it is made of its role or its transform.
   */
  step_id?: string;
  step_type?: StepType;
  /**
   * The role that does the step.
   */
  agent_role?: string;
  /**
   * A word for the work that the step does.
   */
  task_class?: string;
  /**
   * Replaces the role's prompt.
   */
  prompt?: string;
  /**
   * Replaces the role's model.
   */
  model?: string;
  /**
   * What the step's input must fit.
   */
  input_schema?: {
    [k: string]: unknown;
  };
  /**
   * What its output must fit. It replaces the role's schema.
   */
  output_schema?: {
    [k: string]: unknown;
  };
  /**
   * The built-in transform that a deterministic step applies.
   */
  transform?: string;
  /**
   * The tool that a deterministic step calls.
   */
  function_ref?: string;
  settings?: TransformSettings;
  callback?: Callback;
  execution_pattern?: Pattern;
  /**
   * The steps that must end before it starts.
   */
  depends_on?: string[];
  /**
   * The step is skipped unless this holds.
   */
  when?: string;
  /**
   * The step's input: an expression, or a map or list of them. By default it is `previous`.
   */
  with?: unknown;
  /**
   * The time that the step may take, with all its attempts.
   */
  timeout_ms?: number;
  retry_policy?: Retries;
  /**
   * Lets a write go ahead after a partial result.
   */
  accept_partial?: boolean;
  /**
   * Repeats a voter.
   */
  count?: number;
  /**
   * What a voter's vote counts for in a weighted vote. By default, 1.
   */
  weight?: number;
  /**
   * The group of voters that it belongs to.
   */
  silo?: string;
  /**
   * Runs the step for each item of this list.
   */
  for_each?: string;
  /**
   * The name that an item is read by. By default, `item`.
   */
  as?: string;
  /**
   * Items under way at once. By default, 64.
   */
  max_concurrency?: number;
  /**
   * The most items that the list may have.
   */
  max_items?: number;
  on_partial_failure?: OnPartialFailure;
  join?: JoinRule;
  /**
   * In a graph, the step fails unless exactly so many predecessors gave a result.
   */
  expected_predecessors?: number;
  code?: Code;
  /**
   * For so long, other runs that would ask the step the same thing take its result.
   */
  cache_ms?: number;
  /**
   * Neither a planner nor `tune` may change the step or get round it.
   */
  anchor?: boolean;
  /**
   * The text of the step's role also streams to a page's token.
   */
  public?: boolean;
  ask?: Ask;
  on_failure?: OnStepFailure;
}
export interface TransformSettings {
  /**
   * What the value must fit, or is brought into.
   */
  schema?: {
    [k: string]: unknown;
  };
  /**
   * Old field name to new.
   */
  rename?: {
    [k: string]: string;
  };
  from?: TextFormat;
  to?: TextFormat;
  /**
   * An expression for the first list of a join.
   */
  left?: string;
  /**
   * An expression for the second list.
   */
  right?: string;
  /**
   * The field that rows are joined by.
   */
  on?: string;
  /**
   * That field in the second list, if it has another name there.
   */
  right_on?: string;
  kind?: JoinKind;
  /**
   * An expression for what is looked up.
   */
  key?: string;
  /**
   * The value for each key.
   */
  table?: {
    [k: string]: unknown;
  };
  /**
   * The value for a key that the table lacks. Without it, that fails the step.
   */
  default?: unknown;
  /**
   * The field that is added to the input. Without it, the output is the value itself.
   */
  into?: string;
  /**
   * The fields to set, each with an expression.
   */
  fields?: {
    [k: string]: unknown;
  };
  /**
   * What each item becomes: an expression over `item`, or a map of them.
   */
  each?: unknown;
  /**
   * A condition on `item`. Those that it holds for are kept.
   */
  keep?: string;
  /**
   * An expression over `item` that tells items apart. By default, the whole item.
   */
  by?: string;
  /**
   * The subject that the event is published on.
   */
  subject?: string;
  /**
   * The most characters in a chunk.
   */
  size?: number;
  /**
   * How many characters a chunk shares with the one before.
   */
  overlap?: number;
}
export interface Callback {
  /**
   * What the job's reply must fit.
   */
  schema?: {
    [k: string]: unknown;
  };
  /**
   * How long the step waits for the reply.
   */
  timeout_ms: number;
  /**
   * The variable that holds the key which replies are signed with.
   */
  secret_env: string;
}
export interface Retries {
  /**
   * The first attempt counts.
   */
  max_attempts?: number;
  backoff?: Backoff;
  /**
   * A description. Writes are undone by their tools' own `compensation`.
   */
  compensation?: unknown;
}
export interface Backoff {
  kind?: BackoffKind;
  /**
   * The wait before the second attempt.
   */
  base_ms?: number;
  /**
   * No wait is longer than this, unless a provider asks for it.
   */
  max_ms?: number;
  /**
   * What an exponential wait grows by. By default, 2.
   */
  multiplier?: number;
  /**
   * What a linear wait grows by. By default, `base_ms`.
   */
  increment_ms?: number;
  /**
   * Up to so much is added to each wait, beyond `max_ms`. By default up to a quarter is added, within `max_ms`.
   */
  jitter_ms?: number;
}
export interface JoinQuorum {
  /**
   * How many of its predecessors must give a result.
   */
  quorum: number;
}
export interface Code {
  language: Language;
  /**
   * It reads JSON from standard input, and writes JSON to standard output.
   */
  source: string;
  /**
   * By default, 256.
   */
  memory_mb?: number;
  /**
   * By default, 30 s.
   */
  timeout_ms?: number;
}
/**
 * A question to a person.
 */
export interface Ask {
  /**
   * A template. In a tool, each call gives the question instead.
   */
  question?: string;
  /**
   * What the answer must fit. By default, it is text.
   */
  schema?: {
    [k: string]: unknown;
  };
  /**
   * Who may answer. By default, only the run's caller.
   */
  reviewers?: string[];
  /**
   * By default, a day.
   */
  timeout_ms?: number;
  /**
   * Whoever started the run is no reviewer. By default, true in a high-impact workflow.
   */
  exclude_initiator?: boolean;
}
export interface ConditionalBranch {
  /**
   * The value that selects this branch, or `default`.
   */
  condition: unknown;
  /**
   * A step under `steps`, `hitl-review`, `dead-letter`, or a role.
   */
  next_step: string;
}
export interface FanOut {
  /**
   * The tasks, which all start at once.
   */
  tasks?: Task[];
  /**
   * How long they are waited for.
   */
  timeout_ms?: number;
  on_partial_failure?: OnPartialFailure;
}
export interface FanIn {
  aggregation?: Aggregation;
  /**
   * For `custom-reducer-ref`: an expression, or a map of them, over `previous`, the outputs by task id.
   */
  reducer?: unknown;
  /**
   * The role that writes one result of the outputs.
   */
  aggregator_agent_role?: string;
}
export interface QuorumSize {
  /**
   * The votes, or the weight, that a decision needs.
   */
  required?: number;
  /**
   * The number of voters. It is checked against `voters`.
   */
  of_total?: number;
}
export interface SubWorkflow {
  /**
   * The workflow to start.
   */
  workflow_id: string;
  /**
   * A version, a range such as `^1.2`, or an alias. By default, the current version.
   */
  version?: string;
  phase?: Phase;
  wait_for?: ChildWait;
  /**
   * The children, by their workflows' ids, that must end before it starts.
   */
  depends_on?: string[];
  /**
   * Its input: an expression, or a map or list of them. By default, the pattern's input.
   */
  with?: unknown;
  /**
   * How long it is waited for.
   */
  timeout_ms?: number;
}
export interface Threshold {
  /**
   * A field of the critic's output.
   */
  metric: string;
  /**
   * The lowest grade that is good enough.
   */
  minimum: number;
}
export interface Role {
  /**
   * A function that workers have registered. It gets the step's input, and answers in place of a model.
   */
  function?: string;
  /**
   * A name from `quorate.toml`.
   */
  model?: string;
  /**
   * The model to ask if `model` fails.
   */
  fallback_model?: string;
  /**
   * A template for the system message.
   */
  instructions?: string;
  /**
   * A template for the user message. By default it is the step's input.
   */
  prompt?: string;
  /**
   * What the answer must fit: a JSON Schema, or a map of field to type. Without it, the answer is text.
   */
  output_schema?: {
    [k: string]: unknown;
  };
  /**
   * What its outcome events and the audit call it. By default, the role's name.
   */
  agent_id?: string;
  /**
   * The agent's own version. By default, the workflow's.
   */
  version?: string;
  /**
   * The tools that the model is shown.
   */
  tools?: string[];
  /**
   * For some of those, a condition. Unless it holds for the step, the tool is neither shown nor run. It may read `tenant`.
   */
  tools_when?: {
    [k: string]: string;
  };
  /**
   * In one step. By default, 10.
   */
  max_tool_calls?: number;
  memory?: Memory;
  /**
   * A queue for the role's steps, in place of the workflow's.
   */
  queue?: string;
  /**
   * The most tokens of one answer.
   */
  max_output_tokens?: number;
  /**
   * From 0 to 2. By default, the provider's.
   */
  temperature?: number;
  effort?: Effort;
  /**
   * Readers get the answer's text as it comes.
   */
  stream?: boolean;
  /**
   * `false` keeps the earlier turns of a conversation from it.
   */
  history?: boolean;
  knowledge?: Knowledge;
  /**
   * Its calls go through its provider's batch API, which takes hours and costs half.
   */
  batch?: boolean;
  /**
   * How often an invalid answer is sent back to the model within one attempt.
   */
  max_reasks?: number;
  /**
   * The time that one attempt may take.
   */
  latency_budget_ms?: number;
}
export interface Memory {
  /**
   * An expression, or a list of them. Without it, the memory lasts for one run.
   */
  namespace?: unknown;
  /**
   * Workflows that give the same name, and an equal namespace, share one memory. By default, each has its own.
   */
  shared?: string;
  /**
   * How many of the latest exchanges go into the conversation.
   */
  window?: number;
  /**
   * How many older ones are found by meaning.
   */
  recall?: number;
  /**
   * A name from `quorate.toml`.
   */
  embedding_model?: string;
}
export interface Knowledge {
  /**
   * A name that `quorate knowledge add` has made.
   */
  collection: string;
  /**
   * How many passages to get; by default 5.
   */
  limit?: number;
  /**
   * For each tag, or `source`, an expression that gives the value to have, or a list of such.
   */
  filter?: {
    [k: string]: unknown;
  };
  /**
   * For a role, an expression that gives the text to search for. By default, its prompt.
   */
  query?: string;
}
export interface Tool {
  /**
   * What a model is told of it.
   */
  description?: string;
  http?: Http;
  command?: Command;
  mcp?: Mcp;
  /**
   * A function that workers have registered.
   */
  function?: string;
  ask?: Ask;
  handoff?: Handoff;
  knowledge?: Knowledge;
  effect?: Effect;
  /**
   * It takes an idempotency key, so a call of unknown result may be sent again.
   */
  idempotent?: boolean;
  /**
   * What the arguments must fit. A model is shown it.
   */
  input_schema?: {
    [k: string]: unknown;
  };
  /**
   * What the reply must fit.
   */
  output_schema?: {
    [k: string]: unknown;
  };
  /**
   * For one call. By default, 30 s.
   */
  timeout_ms?: number;
  /**
   * An expression over `arguments`, or a list of them. Writes for which it is equal take turns.
   */
  lock?: unknown;
  compensation?: Undo;
  /**
   * Who may settle a write that is in doubt. By default, the approvers of the gates before it.
   */
  approvers?: string[];
  /**
   * Whoever started the run may not settle a write that is in doubt.
   */
  exclude_initiator?: boolean;
  /**
   * A queue for the steps that call it, in place of the workflow's.
   */
  queue?: string;
}
export interface Http {
  /**
   * By default, POST.
   */
  method?: string;
  /**
   * After the host it may hold `{{ arguments.field }}` and `${VARIABLE}`, as headers may.
   */
  url: string;
  /**
   * Sent with each request. A value may name a secret, as `${NAME}`.
   */
  headers?: {
    [k: string]: string;
  };
}
export interface Command {
  /**
   * The program and its words. It reads the arguments from standard input.
   */
  run: string[];
  /**
   * The variables that it is given.
   */
  env?: string[];
}
export interface Mcp {
  /**
   * A name from `quorate.toml`.
   */
  server: string;
  /**
   * The server's name for the tool.
   */
  tool: string;
}
export interface Handoff {
  /**
   * The role that answers from then on.
   */
  role?: string;
  /**
   * The people who answer from then on.
   */
  reviewers?: string[];
  /**
   * How long each message waits for them. By default, a day.
   */
  timeout_ms?: number;
}
export interface Undo {
  /**
   * The tool that undoes the write.
   */
  tool: string;
  /**
   * A map of expressions over the `arguments` and the `result` of the call to undo.
   */
  with?: unknown;
}
export interface Gate {
  /**
   * A step, or a tool, each of whose calls then passes the gate.
   */
  before: string;
  /**
   * The gate applies unless this is certainly false.
   */
  when?: string;
  decision?: GateDecision;
  /**
   * A role whose `decision` is allow, escalate or block.
   */
  policy?: string;
  /**
   * By default, anyone.
   */
  approvers?: string[];
  /**
   * By default, a day.
   */
  timeout_ms?: number;
  /**
   * Whoever started the run may not answer. By default, true in a high-impact workflow.
   */
  exclude_initiator?: boolean;
  /**
   * The fields that an approver may correct. A dot leads into a field.
   */
  editable?: string[];
  /**
   * How many different people must approve. By default, 1.
   */
  required_approvals?: number;
  on_reject?: OnReject;
  on_timeout?: LaterApprovers;
}
export interface LaterApprovers {
  /**
   * The names or groups that may decide from then on.
   */
  approvers: string[];
  /**
   * By default, as long as the first had.
   */
  timeout_ms?: number;
}
export interface Budget {
  scope?: BudgetScope;
  /**
   * The most tokens, in and out together.
   */
  tokens?: number;
  /**
   * In the unit of the models' prices in `quorate.toml`.
   */
  cost?: number;
  /**
   * Calls to models and tools.
   */
  invocations?: number;
  /**
   * Levels of sub-workflows.
   */
  depth?: number;
  on_exhausted?: OnExhausted;
  /**
   * The names or groups that may grant more.
   */
  approvers?: string[];
  /**
   * How long a request for more waits for them.
   */
  timeout_ms?: number;
  /**
   * Whoever started the run may not answer. By default, true in a high-impact workflow.
   */
  exclude_initiator?: boolean;
}
export interface Output {
  /**
   * What the result must fit: a JSON Schema, or a map of field to type.
   */
  result_schema?: {
    [k: string]: unknown;
  };
  /**
   * The events that are published when a run succeeds.
   */
  emitted_events?: Emitted[];
  outcome_status_on_success?: SuccessStatus;
  /**
   * Conditions on `result`, `input` or any step. If one holds, the run is `partial`.
   */
  partial_failure_conditions?: string[];
  /**
   * The share of `response_finalized` events that are also sent for review. By default, 0.05.
   */
  review_sample_rate?: number;
}
export interface EmittedDetails {
  /**
   * The subject that it is published on.
   */
  subject: string;
  /**
   * It is published only if this holds. It reads `result`.
   */
  when?: string;
  /**
   * An expression, or a map of them. By default it is the run's result.
   */
  data?: unknown;
  /**
   * It is also emitted when the run ends in `partial`.
   */
  accept_partial?: boolean;
}
export interface Idempotency {
  /**
   * An expression over `input`, or a list of them. Without it, the trigger's `source` and `id` are the key.
   */
  key?: unknown;
}
export interface Errors {
  /**
   * Error codes that are never retried.
   */
  fatal?: string[];
  /**
   * Error codes that are retried although they would not be.
   */
  recoverable?: string[];
  on_failure?: OnFailure;
  /**
   * Who decides on escalations and held steps. It is named in the outcome's `escalation.target`.
   */
  escalate_to?: string;
  /**
   * How long an escalation waits. By default, a day.
   */
  escalation_timeout_ms?: number;
  /**
   * Whoever started the run may not approve an escalation. By default, true in a high-impact workflow.
   */
  exclude_initiator?: boolean;
}
/**
 * At most `limit` steps run at once among the runs that share a key.
 */
export interface Concurrency {
  /**
   * An expression over `input`. Without it, all runs of the workflow share the limit.
   */
  key?: unknown;
  /**
   * The most steps at once for one key.
   */
  limit: number;
}
export interface Conversation {
  on_message?: OnMessage;
  /**
   * The most earlier turns that a model is shown. By default, 50.
   */
  window?: number;
}
export interface Scoring {
  /**
   * The share of the runs with a result that are scored, from 0 to 1.
   */
  sample_rate?: number;
  /**
   * The same as an evaluation's, such as `{contains: refund}` or `{judge: It is polite.}`.
   */
  scorers?: unknown[];
}
export interface Action {
  at: string;
  by: string | null;
  /**
   * Without one, the name is only what the caller claimed.
   */
  key_id: string | null;
  action: ActionKind;
  target: string;
  details: {
    [k: string]: unknown;
  };
}
/**
 * Of a scorer with the reviews of the same runs.
 */
export interface Agreement {
  passed_and_good: number;
  passed_but_bad: number;
  failed_but_good: number;
  failed_and_bad: number;
  runs: number;
  rate: number;
  interval: Interval;
  /**
   * Cohen's: 1 if they always agree, and 0 if only as often as by chance. Null if neither has ever said otherwise.
   */
  kappa: number | null;
}
/**
 * Of 95% confidence.
 */
export interface Interval {
  low: number;
  high: number;
}
export interface Attempt {
  attempt: number;
  status: Status;
  ended_at: string;
  errors: Cause[];
  usage: Usage;
}
export interface Cause {
  /**
   * One of the engine's, such as `EXPRESSION_FAILED`, or one that a function chose. Later releases may add more.
   */
  code: string;
  message: string;
  recoverable: boolean;
  step_id: string | null;
}
export interface Usage {
  input_tokens: number;
  output_tokens: number;
  model_calls: number;
  /**
   * Of the calls to models that have prices, in the unit of those. Absent if none has.
   */
  cost?: number;
  /**
   * Those among `model_calls` that may have been billed, and whose tokens and cost are not counted.
   */
  calls_with_unknown_tokens?: number;
  /**
   * Those among `input_tokens` that were read from a provider's cache.
   */
  cached_input_tokens?: number;
  /**
   * Those among `input_tokens` that were written to a provider's cache.
   */
  cache_write_tokens?: number;
  /**
   * Those among `output_tokens` that were thoughts.
   */
  reasoning_tokens?: number;
}
export interface Awaited {
  step: string;
  state:
    | "barrier"
    | "approval"
    | "question"
    | "callback"
    | "effect"
    | "turn"
    | "batch"
    | "child"
    | "running"
    | "timer"
    | "paused"
    | "queued";
  /**
   * In words. For an approval, a question, a turn, a batch, a callback or an effect, its id.
   */
  detail: string;
  deadline: string | null;
}
export interface Barrier {
  step: string;
  step_id: string;
  state: State;
  width: number;
  /**
   * The branches that have ended or, once it has decided, were counted.
   */
  arrived: number;
  tally: Tally | null;
}
export interface Tally {
  required: number;
  /**
   * Null until there is one.
   */
  decision: unknown;
  votes: Vote[];
}
export interface Vote {
  voter: string;
  /**
   * Null unless it is counted.
   */
  vote: unknown;
  weight: number;
}
export interface Caller {
  /**
   * With no keys, whoever started the gateway.
   */
  owner: string | null;
  scopes: Scope[];
  has_key: boolean;
  /**
   * The caller counts as each of these among approvers.
   */
  groups: string[];
  /**
   * The caller has a session in place of a key.
   */
  is_signed_in: boolean;
  /**
   * The one that the key is bound to.
   */
  tenant: string | null;
}
export interface Canary {
  version: string;
  percent: number;
  since: string;
  withdraw_on: CanaryLimits;
  withdrawn_because: string | null;
  canary: CanaryTally;
  current: CanaryTally;
}
export interface CanaryLimits {
  failures: boolean;
  score: boolean;
  cost: number | null;
  time_ms: number | null;
}
export interface CanaryTally {
  runs: number;
  ended: number;
  failed: number;
  scored: number;
  failed_a_scorer: number;
  over_cost: number | null;
  over_time: number | null;
  mean_cost: number | null;
  mean_duration_ms: number | null;
}
export interface Cap {
  of: Spender;
  name: string;
  per: Period;
  cap: number;
  spent: number;
  action: WhenReached;
  reached: boolean;
}
export interface History {
  /**
   * Oldest first.
   */
  turns: Turn[];
  /**
   * It has been handed to people, who answer in the agent's place.
   */
  is_with_person: boolean;
}
/**
 * One message of a conversation, and what its run has made of it.
 */
export interface Turn {
  run_id: string;
  status: State;
  started_at: string;
  items: Item[];
}
/**
 * The caller's message, which began the turn.
 */
export interface MessageItem {
  text: string;
  type: "message";
}
/**
 * An agent's call to a tool, once it has ended. A value of more than 8 KiB is `{cut_off}`, with the start of its JSON.
 */
export interface ToolCallItem {
  id: string;
  tool: string;
  arguments: unknown;
  /**
   * What the tool gave, or else `{error}` with a code, or `{undone: true}`.
   */
  result: unknown;
  type: "tool_call";
}
/**
 * A question to the run's caller.
 */
export interface QuestionItem {
  /**
   * What its answer names.
   */
  id: string;
  text: string;
  /**
   * The JSON Schema that the answer must fit.
   */
  schema: {
    [k: string]: unknown;
  };
  type: "question";
}
/**
 * The end of a question to the run's caller.
 */
export interface AnswerItem {
  /**
   * The question's.
   */
  id: string;
  /**
   * Null if the caller declined, or did not answer in time.
   */
  value: unknown;
  type: "answer";
}
/**
 * The run's result as text. That is the result itself, or else its `reply`, or else its JSON.
 */
export interface ReplyItem {
  text: string;
  by_person: boolean;
  type: "reply";
}
/**
 * What people have made of the value.
 */
export interface Correction {
  /**
   * The last who changed it.
   */
  by: string;
  original: unknown;
  value: unknown;
}
export interface DeadLetter {
  format: number;
  /**
   * For a run, the run's id.
   */
  id: string;
  kind: LetterKind;
  workflow_id: string;
  version: string | null;
  status: string | null;
  /**
   * The first is the cause.
   */
  errors: Cause[];
  correlation_id: string;
  created_at: string;
  /**
   * Of the refused message.
   */
  subject: string | null;
  labels?: {
    [k: string]: string;
  };
  /**
   * Of its run.
   */
  input?: unknown;
  /**
   * Of the refused message.
   */
  headers?: {
    [k: string]: string;
  };
  /**
   * Of the refused message.
   */
  body?: string;
}
export interface Decision {
  id: string;
  decision: string;
  by: string;
  at: string;
}
export interface DeployedVersion {
  version: string;
  released: boolean;
  withdrawn: boolean;
  canary_percent: number | null;
}
export interface Deployment {
  workflow_id: string;
  version: string;
  released: boolean;
  changed: boolean;
  /**
   * The version that new runs get.
   */
  current: string;
  canary_percent: number | null;
  warnings: Fault[];
}
export interface Fault {
  severity: Severity;
  code: string;
  file: string;
  /**
   * Counted from 1. A fault of the whole file is at line 1.
   */
  line: number;
  column: number;
  /**
   * The offending line, or the part of it around the column.
   */
  text: string;
  message: string;
  remedy: string;
}
export interface Erased {
  by: string;
  at: string;
}
export interface Erasure {
  state: ErasureState;
  /**
   * One that is still `open` after an erasure is undoing its writes, and has not been erased.
   */
  runs: FoundRun[];
  dead_letters: string[];
  /**
   * Refused triggers that hold the labels' values, but whose labels cannot be worked out. They are not erased.
   */
  doubtful_dead_letters: string[];
}
export interface FoundRun {
  run_id: string;
  status:
    "open" | "lost" | "success" | "partial" | "failure" | "blocked" | "escalated" | "timeout" | "cancelled" | "expired";
  started_at: string;
}
export interface Feedback {
  rating: Rating;
  comment: string;
  by: string | null;
  at: string;
}
export interface FeedbackCounts {
  good: number;
  bad: number;
}
export interface Fleet {
  workers: Worker[];
  queues: Queue[];
  dead_letters: number;
}
/**
 * A worker's answer to a roll call.
 */
export interface Worker {
  id: string;
  host: string;
  version: string;
  started_at: string;
  concurrency: number;
  busy: number;
  /**
   * Empty means all.
   */
  queues: string[];
}
export interface Queue {
  name: string;
  /**
   * The steps that are waiting or running.
   */
  depth: number;
  /**
   * The age of the oldest of them, or 0.
   */
  oldest_ms: number;
}
/**
 * The `data` that may come with a yes.
 */
export interface Form {
  /**
   * JSON Schemas, all of which the whole value must fit.
   */
  schemas: {
    [k: string]: unknown;
  }[];
  is_required: boolean;
  /**
   * For a correction, the paths of the fields that may change, with dots.
   */
  editable: string[];
  /**
   * For a correction, the value as it is now. Otherwise null.
   */
  value: unknown;
}
export interface Graph {
  nodes: GraphNode[];
  edges: GraphEdge[];
}
export interface GraphNode {
  id: string;
  kind: NodeKind;
  label: string;
  /**
   * A second line.
   */
  detail: string | null;
  /**
   * Of the step or barrier that it stands for.
   */
  step_id: string | null;
}
export interface GraphEdge {
  from: string;
  to: string;
  label: string | null;
  dashed: boolean;
}
export interface Happening {
  at: string;
  step: string | null;
  /**
   * Such as `admitted`, `started`, `called_model`, `called_tool`, `retrying`, `held`, `succeeded`, `waiting`,
   * `approved`, `answered` or `decided`.
   */
  event: string;
  detail: string;
  /**
   * At the end of an attempt.
   */
  output?: unknown;
  /**
   * At the end of an agent's step, its outcome.
   */
  envelope?: unknown;
}
export interface ApiKey {
  id: string;
  owner: string;
  scopes: Scope[];
  workflows: string[];
  origins: string[];
  requests_per_minute: number | null;
  revoked: boolean;
  groups?: string[];
  tenant?: string;
  created_at: string;
  /**
   * The secret, when the key is made.
   */
  key?: string;
}
export interface LetterCause {
  workflow_id: string;
  code: string;
  count: number;
}
export interface LetterResult {
  id: string;
  /**
   * One that was replayed before is not, and gives that run.
   */
  was_open: boolean;
  /**
   * The run that a replay started.
   */
  run_id: string | null;
  /**
   * This request made the run.
   */
  new: boolean;
  error: Cause | null;
}
/**
 * A request to a model, and its reply. A call that is under way, was cancelled or lost its worker has no reply.
 */
export interface ModelCall {
  run_id: string;
  /**
   * Its id, then its round or item, as in `draft@2`.
   */
  step: string;
  /**
   * `agent`, `guard` or `memory`, then a number, as in `agent-2`.
   */
  call: string;
  attempt: number;
  /**
   * As provider/model.
   */
  model: string;
  url: string;
  started_at: string;
  /**
   * Null without a reply.
   */
  duration_ms: number | null;
  /**
   * The HTTP status, or null if the provider did not answer.
   */
  status: number | null;
  usage: Usage | null;
  error: Cause | null;
  /**
   * The request's conversation, in one form for all providers. Thoughts are left out, and files are only named.
   */
  messages: ModelMessage[];
  /**
   * What the model wrote, or null without a reply.
   */
  text: string | null;
  /**
   * The body as it was sent, in the provider's protocol.
   */
  request: unknown;
  /**
   * The body as it came, or null if none did. One that is not JSON, such as a stream, is text.
   */
  response: unknown;
}
/**
 * A message of a request, for a person to read.
 */
export interface ModelMessage {
  /**
   * Such as `system`, `user`, `assistant` or `tool`.
   */
  role: string;
  text: string;
}
/**
 * The outcome envelope.
 */
export interface Outcome {
  outcome_id: string;
  status: Status;
  correlation_id: string;
  source: OutcomeSource;
  run_id: string;
  usage: Usage;
  stubbed: boolean;
  labels?: {
    [k: string]: string;
  };
  outcome_version: string;
  causation_id: string;
  result: unknown;
  quality: unknown;
  errors: Cause[];
  escalation: {
    [k: string]: unknown;
  } | null;
  policy: {
    [k: string]: unknown;
  } | null;
  timing: Timing;
  execution_context: {
    [k: string]: unknown;
  } | null;
  erased?: Erased;
}
export interface OutcomeSource {
  type: "agent" | "workflow";
  id: string;
  version: string;
  domain: string | null;
}
export interface Timing {
  started_at: string;
  completed_at: string;
  duration_ms: number;
}
export interface PolicyDecision {
  gate: string;
  /**
   * allow, escalate or block from a rule or a guard; approved, rejected or expired from an approval.
   */
  decision: string;
  by: string;
  reason: string;
  approval_id: string | null;
}
export interface Promotion {
  contract: {
    [k: string]: unknown;
  };
  /**
   * What its author should know.
   */
  notes: string[];
}
export interface RecordedCase {
  name: string;
  input: unknown;
  /**
   * For the run's writes and approvals.
   */
  stubs: {
    [k: string]: unknown;
  };
  expect: {
    [k: string]: unknown;
  };
}
/**
 * How a wait ended.
 */
export interface Resolution {
  decision: "approved" | "rejected" | "answered" | "declined" | "done" | "not_done" | "expired" | "withdrawn";
  by: string;
  reason: string;
  at: string;
  /**
   * What was given with it. For a correction, the whole new value.
   */
  data?: unknown;
}
export interface ReviewCounts {
  good: number;
  bad: number;
  awaited: number;
}
export interface Run {
  run_id: string;
  workflow_id: string;
  version: string;
  status: State;
  correlation_id: string;
  started_at: string;
  initiator: string | null;
  labels: {
    [k: string]: string;
  };
  priority: "normal" | "urgent";
  parent: string | null;
  /**
   * For a workflow whose trigger is a callback, the run that it answers.
   */
  answers: string | null;
  replay_of: string | null;
  input: unknown;
  timeline: Happening[];
  /**
   * How many entries the whole timeline has.
   */
  timeline_length: number;
  /**
   * It is a turn of a conversation.
   */
  is_turn: boolean;
  waiting_for: Awaited[];
  outcome: Outcome | null;
}
export interface RunScores {
  scoring_run_id: string | null;
  scores: Score[];
  review: Feedback | null;
  feedback: Feedback[];
}
export interface Score {
  scorer: string;
  /**
   * Null if the scorer could not tell.
   */
  passed: boolean | null;
  grade: number | null;
  reason: string;
}
export interface RunSteps {
  status: State;
  /**
   * In the order in which they were reached.
   */
  steps: StepSummary[];
  /**
   * How many steps match.
   */
  total: number;
  /**
   * One for each `step_id` and state, in the order in which they were first reached.
   */
  groups: StepGroup[];
  usage: Usage;
  barriers: Barrier[];
}
export interface StepSummary {
  /**
   * Its id, then its round or item, as in `draft@2`.
   */
  step: string;
  step_id: string;
  state: StepState;
  reached_at: string;
  ended_at: string | null;
  /**
   * Those that have ended.
   */
  attempts: Attempt[];
  usage: Usage;
  model: string | null;
  stubbed: boolean;
  /**
   * The run that it started.
   */
  child: string | null;
  /**
   * The run whose result it took.
   */
  inherited_from: string | null;
  /**
   * How many exchanges of its memory the model was not shown.
   */
  exchanges_left_out: number;
  /**
   * What its gates and approvers decided.
   */
  policy: PolicyDecision[];
}
export interface StepGroup {
  step_id: string;
  state: StepState;
  /**
   * Of its rounds and items.
   */
  count: number;
  /**
   * The last of them.
   */
  step: string;
  /**
   * The run whose result that one took.
   */
  inherited_from: string | null;
}
export interface RunSummary {
  run_id: string;
  workflow_id: string;
  version: string;
  status: State;
  correlation_id: string;
  started_at: string;
  completed_at: string | null;
  labels: {
    [k: string]: string;
  };
  parent: string | null;
  replay_of: string | null;
}
export interface ScorerSums {
  name: string;
  passed: number;
  failed: number;
  unscored: number;
  pass_rate: number | null;
  interval: Interval | null;
  mean_grade: number | null;
  agreement: Agreement | null;
}
export interface StepDetail {
  /**
   * Its id, then its round or item, as in `draft@2`.
   */
  step: string;
  step_id: string;
  state: StepState;
  reached_at: string;
  ended_at: string | null;
  /**
   * Those that have ended.
   */
  attempts: Attempt[];
  usage: Usage;
  model: string | null;
  stubbed: boolean;
  /**
   * The run that it started.
   */
  child: string | null;
  /**
   * The run whose result it took.
   */
  inherited_from: string | null;
  /**
   * How many exchanges of its memory the model was not shown.
   */
  exchanges_left_out: number;
  /**
   * What its gates and approvers decided.
   */
  policy: PolicyDecision[];
  /**
   * The round or item before it, of the same `step_id`.
   */
  previous: string | null;
  /**
   * The one after it.
   */
  next: string | null;
  /**
   * What the step read, as an object by name. `previous` is its input.
   */
  input: unknown;
  /**
   * For an agent.
   */
  prompt: string | null;
  output: unknown;
  tool_calls: ToolCall[];
}
export interface ToolCall {
  tool: string;
  arguments: unknown;
  state: "sent" | "done" | "refused" | "unknown";
  output: unknown;
  error: Cause | null;
}
/**
 * The step's text is empty, and begins anew.
 */
export interface TextReset {
  type: "reset";
  /**
   * The step's id, then its round or item, as in `draft@2`.
   */
  step: string;
  attempt: number;
}
/**
 * The step's text grows by `text`.
 */
export interface TextDelta {
  text: string;
  type: "delta";
  /**
   * The step's id, then its round or item, as in `draft@2`.
   */
  step: string;
  attempt: number;
}
/**
 * The step's text is now its output, as JSON if that is no string. It is empty if the step has no result.
 */
export interface TextEnd {
  status: Status;
  type: "end";
  /**
   * The step's id, then its round or item, as in `draft@2`.
   */
  step: string;
  attempt: number;
}
export interface Trace {
  run_id: string;
  trace_id: string;
  /**
   * ArcFlow's format has `workflow_name`.
   */
  workflow_id?: string;
  status: string;
  started_at: string;
  completed_at: string | null;
  /**
   * Null while the run is open. ArcFlow's format has `total_tokens`.
   */
  usage?: unknown;
  steps: {
    [k: string]: unknown;
  }[];
}
export interface UsageReport {
  by: string[];
  /**
   * One for each combination of values. It has a field for each name in `by`, and those of `total`.
   */
  rows: {
    [k: string]: unknown;
  }[];
  total: UsageSums;
}
export interface UsageSums {
  /**
   * Those whose tokens are known.
   */
  calls: number;
  input_tokens: number;
  cached_input_tokens: number;
  output_tokens: number;
  cost: number;
  /**
   * Those that were lost or are under way.
   */
  unknown_calls: number;
  unknown_tokens_at_most: number;
  unknown_cost_at_most: number;
  /**
   * Those of either kind to models without prices, which are in neither cost.
   */
  unpriced_calls: number;
}
export interface VersionScores {
  version: string;
  scorers: ScorerSums[];
  feedback: FeedbackCounts;
  reviews: ReviewCounts;
}
/**
 * An approval, a question or a write in doubt.
 */
export interface Approval {
  id: string;
  run_id: string;
  workflow_id: string;
  step_id: string;
  correlation_id: string;
  /**
   * Why it is asked or, for a question, its text.
   */
  reason: string;
  /**
   * Exactly what is decided on.
   */
  input: unknown;
  /**
   * Of `input`.
   */
  digest: string;
  /**
   * Empty means anyone.
   */
  approvers: string[];
  /**
   * Who started the run, if they may not decide.
   */
  excluded: string | null;
  requested_at: string;
  deadline: string | null;
  labels?: {
    [k: string]: string;
  };
  /**
   * Those who have approved this value already, if any have.
   */
  approved_by?: string[];
  /**
   * How many people must approve, if more than one.
   */
  approvals_needed?: number;
  /**
   * For a question, whether it is to the run's caller.
   */
  is_for_caller?: boolean;
  /**
   * Set if its step has failed, and is held for a person.
   */
  is_hold?: boolean;
  form?: Form;
  correction?: Correction;
  /**
   * Of its workflow, if that has one.
   */
  legacy_id?: string;
  /**
   * An answer may have `data`.
   */
  takes_data: boolean;
  /**
   * For a write in doubt whose reply has a JSON Schema. To say that it was made, give `data` that fits.
   */
  reply_schema?: {
    [k: string]: unknown;
  };
  /**
   * Set if it asks for a conversation's next reply, in an agent's place.
   */
  is_handoff?: boolean;
  /**
   * Whether this caller may decide it now.
   */
  may_decide: boolean;
  /**
   * Why they may not.
   */
  why_not: string | null;
  decision: Resolution | null;
}
export interface Workflow {
  workflow_id: string;
  legacy_id: string | null;
  current: string | null;
  paused: boolean;
  versions: DeployedVersion[];
  aliases: {
    [k: string]: string;
  };
  queues: string[];
  canary?: Canary | null;
}
export interface WorkflowGraph {
  version: string;
  purpose: string | null;
  /**
   * A JSON Schema.
   */
  input_schema: {
    [k: string]: unknown;
  } | null;
  is_conversation: boolean;
  graph: Graph;
}
export interface Labels {
  [k: string]: string;
}
/**
 * A write whose result is unknown.
 */
export interface WriteInDoubt {
  id: string;
  run_id: string;
  workflow_id: string;
  step_id: string;
  correlation_id: string;
  /**
   * Why it is asked or, for a question, its text.
   */
  reason: string;
  /**
   * Exactly what is decided on.
   */
  input: unknown;
  /**
   * Of `input`.
   */
  digest: string;
  /**
   * Empty means anyone.
   */
  approvers: string[];
  /**
   * Who started the run, if they may not decide.
   */
  excluded: string | null;
  requested_at: string;
  deadline: string | null;
  labels?: {
    [k: string]: string;
  };
  form?: Form;
  /**
   * Of its workflow, if that has one.
   */
  legacy_id?: string;
  /**
   * An answer may have `data`.
   */
  takes_data: boolean;
  /**
   * For a write in doubt whose reply has a JSON Schema. To say that it was made, give `data` that fits.
   */
  reply_schema?: {
    [k: string]: unknown;
  };
  /**
   * Whether this caller may decide it now.
   */
  may_decide: boolean;
  /**
   * Why they may not.
   */
  why_not: string | null;
  decision: Resolution | null;
}
/**
 * How a run or an agent's step ended. Only a run's event has `result` and `errors`.
 */
export interface OutcomeEvent {
  outcome_id: string;
  status: Status;
  correlation_id: string;
  source: OutcomeSource;
  run_id: string;
  usage: Usage;
  stubbed: boolean;
  labels?: {
    [k: string]: string;
  };
  outcome_version?: string;
  causation_id?: string;
  result?: unknown;
  quality?: unknown;
  errors?: Cause[];
  escalation?: {
    [k: string]: unknown;
  } | null;
  policy?: {
    [k: string]: unknown;
  } | null;
  timing?: Timing;
  execution_context?: {
    [k: string]: unknown;
  } | null;
  erased?: Erased;
  workflow_id: string;
  emitted_at: string;
  duration_ms: number;
  step_id?: string | null;
  result_ref?: {
    [k: string]: unknown;
  };
}
/**
 * A question to a person. Its text is `reason`.
 */
export interface Question {
  id: string;
  run_id: string;
  workflow_id: string;
  step_id: string;
  correlation_id: string;
  /**
   * Why it is asked or, for a question, its text.
   */
  reason: string;
  /**
   * Exactly what is decided on.
   */
  input: unknown;
  /**
   * Of `input`.
   */
  digest: string;
  /**
   * Empty means anyone.
   */
  approvers: string[];
  /**
   * Who started the run, if they may not decide.
   */
  excluded: string | null;
  requested_at: string;
  deadline: string | null;
  labels?: {
    [k: string]: string;
  };
  /**
   * For a question, whether it is to the run's caller.
   */
  is_for_caller: boolean;
  form: Form;
  /**
   * Of its workflow, if that has one.
   */
  legacy_id?: string;
  /**
   * An answer may have `data`.
   */
  takes_data: boolean;
  /**
   * Set if it asks for a conversation's next reply, in an agent's place.
   */
  is_handoff?: boolean;
  /**
   * Whether this caller may decide it now.
   */
  may_decide: boolean;
  /**
   * Why they may not.
   */
  why_not: string | null;
  decision: Resolution | null;
}
