# Generated from contract.schema.json and openapi.json by `sdk/check --write-types`.

from __future__ import annotations

from typing import Any, Literal, TypeAlias, TypedDict

from typing_extensions import NotRequired

TriggerType: TypeAlias = Literal["event", "schedule", "human-command", "api-call", "callback"]


Overlap: TypeAlias = Literal["skip", "wait", "allow"]
"""What a slot does while the run of an earlier one is open."""


Missed: TypeAlias = Literal["skip", "latest", "all"]
"""Which of the slots that passed while no gateway was running are made up for."""


Primary: TypeAlias = Literal[
    "sequential",
    "parallel",
    "conditional",
    "fan-out-fan-in",
    "iterative",
    "consensus",
    "hierarchical",
    "pipeline",
    "reflect-and-revise",
    "graph",
    "map",
    "reduce",
    "verify",
    "until-dry",
    "plan",
    "expand",
    "goal",
]


StepType: TypeAlias = Literal["agent-driven", "deterministic"]


TextFormat: TypeAlias = Literal["json", "jsonl", "yaml", "csv"]


JoinKind: TypeAlias = Literal["inner", "left"]


class Callback(TypedDict):
    schema: NotRequired[dict[str, Any]]
    """What the job's reply must fit."""
    timeout_ms: int
    """How long the step waits for the reply."""
    secret_env: str
    """The variable that holds the key which replies are signed with."""


BackoffKind: TypeAlias = Literal["fixed", "linear", "exponential"]


OnPartialFailure: TypeAlias = Literal["proceed-with-available", "abort"]


JoinWord: TypeAlias = Literal["all", "any", "available"]


class JoinQuorum(TypedDict):
    quorum: int
    """How many of its predecessors must give a result."""


Language: TypeAlias = Literal["python", "shell"]


class Ask(TypedDict):
    """A question to a person."""

    question: NotRequired[str]
    """A template. In a tool, each call gives the question instead."""
    schema: NotRequired[dict[str, Any]]
    """What the answer must fit. By default, it is text."""
    reviewers: NotRequired[list[str]]
    """Who may answer. By default, only the run's caller."""
    timeout_ms: NotRequired[int]
    """By default, a day."""
    exclude_initiator: NotRequired[bool]
    """Whoever started the run is no reviewer. By default, true in a high-impact workflow."""


OnStepFailure: TypeAlias = Literal["fail", "hold"]


WaitFor: TypeAlias = Literal["all", "first-success", "first-completion"]


class ConditionalBranch(TypedDict):
    condition: Any
    """The value that selects this branch, or `default`."""
    next_step: str
    """A step under `steps`, `hitl-review`, `dead-letter`, or a role."""


Aggregation: TypeAlias = Literal["merge-all", "first-wins", "custom-reducer-ref"]


OnLimit: TypeAlias = Literal["escalate", "accept-last", "abort"]


class QuorumSize(TypedDict):
    required: NotRequired[float]
    """The votes, or the weight, that a decision needs."""
    of_total: NotRequired[int]
    """The number of voters. It is checked against `voters`."""


VotingFunction: TypeAlias = Literal["majority", "weighted", "unanimous"]


OnQuorumFailure: TypeAlias = Literal["abort", "escalate", "accept-plurality"]


ConflictResolution: TypeAlias = Literal["majority", "silo-enforcement", "escalate"]


Phase: TypeAlias = Literal["pre-execution", "execution", "post-execution"]


ChildWait: TypeAlias = Literal["completion", "none"]


class Threshold(TypedDict):
    metric: str
    """A field of the critic's output."""
    minimum: float
    """The lowest grade that is good enough."""


Isolation: TypeAlias = Literal["nested", "run"]


class Memory(TypedDict):
    namespace: NotRequired[Any]
    """An expression, or a list of them. Without it, the memory lasts for one run."""
    shared: NotRequired[str]
    """Workflows that give the same name, and an equal namespace, share one memory. By default, each has its own."""
    window: NotRequired[int]
    """How many of the latest exchanges go into the conversation."""
    recall: NotRequired[int]
    """How many older ones are found by meaning."""
    embedding_model: NotRequired[str]
    """A name from `quorate.toml`."""


Effort: TypeAlias = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
"""How much a model thinks before it answers."""


class Knowledge(TypedDict):
    collection: str
    """A name that `quorate knowledge add` has made."""
    limit: NotRequired[int]
    """How many passages to get; by default 5."""
    filter: NotRequired[dict[str, Any]]
    """For each tag, or `source`, an expression that gives the value to have, or a list of such."""
    query: NotRequired[str]
    """For a role, an expression that gives the text to search for. By default, its prompt."""


class Http(TypedDict):
    method: NotRequired[str]
    """By default, POST."""
    url: str
    """After the host it may hold `{{ arguments.field }}` and `${VARIABLE}`, as headers may."""
    headers: NotRequired[dict[str, str]]
    """Sent with each request. A value may name a secret, as `${NAME}`."""


class Command(TypedDict):
    run: list[str]
    """The program and its words. It reads the arguments from standard input."""
    env: NotRequired[list[str]]
    """The variables that it is given."""


class Mcp(TypedDict):
    server: str
    """A name from `quorate.toml`."""
    tool: str
    """The server's name for the tool."""


class Handoff(TypedDict):
    role: NotRequired[str]
    """The role that answers from then on."""
    reviewers: NotRequired[list[str]]
    """The people who answer from then on."""
    timeout_ms: NotRequired[int]
    """How long each message waits for them. By default, a day."""


Effect: TypeAlias = Literal["pure", "read", "write"]


Undo = TypedDict(
    "Undo",
    {
        "tool": str,
        "with": NotRequired[Any],
    },
)


NoApproval: TypeAlias = Literal["none", "autonomous"]


GateDecision: TypeAlias = Literal["escalate", "block"]


OnReject: TypeAlias = Literal["end", "skip"]


class LaterApprovers(TypedDict):
    approvers: list[str]
    """The names or groups that may decide from then on."""
    timeout_ms: NotRequired[int]
    """By default, as long as the first had."""


BudgetScope: TypeAlias = Literal["run", "batch"]


OnExhausted: TypeAlias = Literal["fail", "escalate"]


class EmittedDetails(TypedDict):
    subject: str
    """The subject that it is published on."""
    when: NotRequired[str]
    """It is published only if this holds. It reads `result`."""
    data: NotRequired[Any]
    """An expression, or a map of them. By default it is the run's result."""
    accept_partial: NotRequired[bool]
    """It is also emitted when the run ends in `partial`."""


SuccessStatus: TypeAlias = Literal["success", "partial"]


class Idempotency(TypedDict):
    key: NotRequired[Any]
    """An expression over `input`, or a list of them. Without it, the trigger's `source` and `id` are the key."""


OnFailure: TypeAlias = Literal["dead-letter", "escalate", "hold"]


class Concurrency(TypedDict):
    """At most `limit` steps run at once among the runs that share a key."""

    key: NotRequired[Any]
    """An expression over `input`. Without it, all runs of the workflow share the limit."""
    limit: int
    """The most steps at once for one key."""


Impact: TypeAlias = Literal["low", "medium", "high"]


WorkflowClass: TypeAlias = Literal[
    "operational",
    "decision-support",
    "approval-gated",
    "asynchronous-callback",
    "monitoring-and-alerting",
]


OnMessage: TypeAlias = Literal["queue", "interrupt"]


Priority: TypeAlias = Literal["normal", "urgent"]


class Scoring(TypedDict):
    sample_rate: NotRequired[float]
    """The share of the runs with a result that are scored, from 0 to 1."""
    scorers: NotRequired[list[Any]]
    """The same as an evaluation's, such as `{contains: refund}` or `{judge: It is polite.}`."""


ActionKind: TypeAlias = Literal[
    "deploy",
    "set-alias",
    "pause",
    "resume",
    "rollback",
    "cancel",
    "rerun",
    "replay",
    "drop-letter",
    "erase",
    "forget",
    "create-key",
    "revoke-key",
    "set-cap",
    "unset-cap",
    "set-setting",
    "unset-setting",
    "add-knowledge",
    "remove-knowledge",
]


class Awaited(TypedDict):
    step: str
    state: Literal[
        "barrier",
        "approval",
        "question",
        "callback",
        "effect",
        "turn",
        "batch",
        "child",
        "running",
        "timer",
        "paused",
        "queued",
    ]
    detail: str
    """In words. For an approval, a question, a turn, a batch, a callback or an effect, its id."""
    deadline: str | None


class CanaryLimits(TypedDict):
    failures: bool
    score: bool
    cost: float | None
    time_ms: int | None


class CanaryTally(TypedDict):
    runs: int
    ended: int
    failed: int
    scored: int
    failed_a_scorer: int
    over_cost: int | None
    over_time: int | None
    mean_cost: float | None
    mean_duration_ms: int | None


class Correction(TypedDict):
    """What people have made of the value."""

    by: str
    """The last who changed it."""
    original: Any
    value: Any


class Decision(TypedDict):
    id: str
    decision: str
    by: str
    at: str


class DeployedVersion(TypedDict):
    version: str
    released: bool
    withdrawn: bool
    canary_percent: int | None


class Erased(TypedDict):
    by: str
    at: str


ErasureState: TypeAlias = Literal["listed", "erased", "erasing"]
"""With `erasing`, a ledger has yet to finish, and does so by itself."""


class Cause(TypedDict):
    code: str
    """One of the engine's, such as `EXPRESSION_FAILED`, or one that a function chose. Later releases may add more."""
    message: str
    recoverable: bool
    step_id: str | None


class FeedbackCounts(TypedDict):
    good: int
    bad: int


class Form(TypedDict):
    """The `data` that may come with a yes."""

    schemas: list[dict[str, Any]]
    """JSON Schemas, all of which the whole value must fit."""
    is_required: bool
    editable: list[str]
    """For a correction, the paths of the fields that may change, with dots."""
    value: Any
    """For a correction, the value as it is now. Otherwise null."""


class FoundRun(TypedDict):
    run_id: str
    status: Literal[
        "open",
        "lost",
        "success",
        "partial",
        "failure",
        "blocked",
        "escalated",
        "timeout",
        "cancelled",
        "expired",
    ]
    started_at: str


GraphEdge = TypedDict(
    "GraphEdge",
    {
        "from": str,
        "to": str,
        "label": str | None,
        "dashed": bool,
    },
)


class Happening(TypedDict):
    at: str
    step: str | None
    event: str
    """
    Such as `admitted`, `started`, `called_model`, `called_tool`, `retrying`, `held`, `succeeded`, `waiting`,
    `approved`, `answered` or `decided`.
    """
    detail: str
    output: NotRequired[Any]
    """At the end of an attempt."""
    envelope: NotRequired[Any]
    """At the end of an agent's step, its outcome."""


class Interval(TypedDict):
    """Of 95% confidence."""

    low: float
    high: float


class LetterCause(TypedDict):
    workflow_id: str
    code: str
    count: int


LetterKind: TypeAlias = Literal["failed", "refused", "compensation", "trigger", "unreadable"]


class LetterResult(TypedDict):
    id: str
    was_open: bool
    """One that was replayed before is not, and gives that run."""
    run_id: str | None
    """The run that a replay started."""
    new: bool
    """This request made the run."""
    error: Cause | None


class ModelMessage(TypedDict):
    """A message of a request, for a person to read."""

    role: str
    """Such as `system`, `user`, `assistant` or `tool`."""
    text: str


NodeKind: TypeAlias = Literal["start", "agent", "tool", "gate", "call", "route", "fork", "join", "barrier", "end"]


class OutcomeSource(TypedDict):
    type: Literal["agent", "workflow"]
    id: str
    version: str
    domain: str | None


Period: TypeAlias = Literal["day", "month"]


class PolicyDecision(TypedDict):
    gate: str
    decision: str
    """allow, escalate or block from a rule or a guard; approved, rejected or expired from an approval."""
    by: str
    reason: str
    approval_id: str | None


class Promotion(TypedDict):
    contract: dict[str, Any]
    notes: list[str]
    """What its author should know."""


class Queue(TypedDict):
    name: str
    depth: int
    """The steps that are waiting or running."""
    oldest_ms: int
    """The age of the oldest of them, or 0."""


Rating: TypeAlias = Literal["good", "bad"]


class RecordedCase(TypedDict):
    name: str
    input: Any
    stubs: dict[str, Any]
    """For the run's writes and approvals."""
    expect: dict[str, Any]


class Resolution(TypedDict):
    """How a wait ended."""

    decision: Literal[
        "approved",
        "rejected",
        "answered",
        "declined",
        "done",
        "not_done",
        "expired",
        "withdrawn",
    ]
    by: str
    reason: str
    at: str
    data: NotRequired[Any]
    """What was given with it. For a correction, the whole new value."""


class ReviewCounts(TypedDict):
    good: int
    bad: int
    awaited: int


Scope: TypeAlias = Literal["trigger", "read", "approve", "admin"]


class Score(TypedDict):
    scorer: str
    passed: bool | None
    """Null if the scorer could not tell."""
    grade: float | None
    reason: str


Severity: TypeAlias = Literal["error", "warning"]


Spender: TypeAlias = Literal["tenant", "workflow"]


State: TypeAlias = Literal[
    "open",
    "lost",
    "success",
    "partial",
    "failure",
    "blocked",
    "escalated",
    "timeout",
    "cancelled",
]


Status: TypeAlias = Literal["success", "partial", "failure", "blocked", "escalated", "timeout", "cancelled"]


StepState: TypeAlias = Literal[
    "success",
    "partial",
    "failure",
    "blocked",
    "escalated",
    "timeout",
    "cancelled",
    "approval",
    "question",
    "callback",
    "effect",
    "turn",
    "batch",
    "child",
    "running",
    "timer",
    "paused",
    "queued",
]


class Timing(TypedDict):
    started_at: str
    completed_at: str
    duration_ms: int


class ToolCall(TypedDict):
    tool: str
    arguments: Any
    state: Literal["sent", "done", "refused", "unknown"]
    output: Any
    error: Cause | None


class Trace(TypedDict):
    run_id: str
    trace_id: str
    workflow_id: NotRequired[str]
    """ArcFlow's format has `workflow_name`."""
    status: str
    started_at: str
    completed_at: str | None
    usage: NotRequired[Any]
    """Null while the run is open. ArcFlow's format has `total_tokens`."""
    steps: list[dict[str, Any]]


class Usage(TypedDict):
    input_tokens: int
    output_tokens: int
    model_calls: int
    cost: NotRequired[float]
    """Of the calls to models that have prices, in the unit of those. Absent if none has."""
    calls_with_unknown_tokens: NotRequired[int]
    """Those among `model_calls` that may have been billed, and whose tokens and cost are not counted."""
    cached_input_tokens: NotRequired[int]
    """Those among `input_tokens` that were read from a provider's cache."""
    cache_write_tokens: NotRequired[int]
    """Those among `input_tokens` that were written to a provider's cache."""
    reasoning_tokens: NotRequired[int]
    """Those among `output_tokens` that were thoughts."""


class UsageSums(TypedDict):
    calls: int
    """Those whose tokens are known."""
    input_tokens: int
    cached_input_tokens: int
    output_tokens: int
    cost: float
    unknown_calls: int
    """Those that were lost or are under way."""
    unknown_tokens_at_most: int
    unknown_cost_at_most: float
    unpriced_calls: int
    """Those of either kind to models without prices, which are in neither cost."""


class Vote(TypedDict):
    voter: str
    vote: Any
    """Null unless it is counted."""
    weight: float


class Approval(TypedDict):
    """An approval, a question or a write in doubt."""

    id: str
    run_id: str
    workflow_id: str
    step_id: str
    correlation_id: str
    reason: str
    """Why it is asked or, for a question, its text."""
    input: Any
    """Exactly what is decided on."""
    digest: str
    """Of `input`."""
    approvers: list[str]
    """Empty means anyone."""
    excluded: str | None
    """Who started the run, if they may not decide."""
    requested_at: str
    deadline: str | None
    labels: NotRequired[dict[str, str]]
    approved_by: NotRequired[list[str]]
    """Those who have approved this value already, if any have."""
    approvals_needed: NotRequired[int]
    """How many people must approve, if more than one."""
    is_for_caller: NotRequired[bool]
    """For a question, whether it is to the run's caller."""
    is_hold: NotRequired[bool]
    """Set if its step has failed, and is held for a person."""
    form: NotRequired[Form]
    correction: NotRequired[Correction]
    legacy_id: NotRequired[str]
    """Of its workflow, if that has one."""
    takes_data: bool
    """An answer may have `data`."""
    reply_schema: NotRequired[dict[str, Any]]
    """For a write in doubt whose reply has a JSON Schema. To say that it was made, give `data` that fits."""
    is_handoff: NotRequired[bool]
    """Set if it asks for a conversation's next reply, in an agent's place."""
    may_decide: bool
    """Whether this caller may decide it now."""
    why_not: str | None
    """Why they may not."""
    decision: Resolution | None


WhenReached: TypeAlias = Literal["hold", "refuse"]


class Worker(TypedDict):
    """A worker's answer to a roll call."""

    id: str
    host: str
    version: str
    started_at: str
    concurrency: int
    busy: int
    queues: list[str]
    """Empty means all."""


class MessageItem(TypedDict):
    """The caller's message, which began the turn."""

    text: str
    type: Literal["message"]


class ToolCallItem(TypedDict):
    """An agent's call to a tool, once it has ended. A value of more than 8 KiB is `{cut_off}`, with the start of its JSON."""

    id: str
    tool: str
    arguments: Any
    result: Any
    """What the tool gave, or else `{error}` with a code, or `{undone: true}`."""
    type: Literal["tool_call"]


class QuestionItem(TypedDict):
    """A question to the run's caller."""

    id: str
    """What its answer names."""
    text: str
    schema: dict[str, Any]
    """The JSON Schema that the answer must fit."""
    type: Literal["question"]


class AnswerItem(TypedDict):
    """The end of a question to the run's caller."""

    id: str
    """The question's."""
    value: Any
    """Null if the caller declined, or did not answer in time."""
    type: Literal["answer"]


class ReplyItem(TypedDict):
    """The run's result as text. That is the result itself, or else its `reply`, or else its JSON."""

    text: str
    by_person: bool
    type: Literal["reply"]


class TextReset(TypedDict):
    """The step's text is empty, and begins anew."""

    type: Literal["reset"]
    step: str
    """The step's id, then its round or item, as in `draft@2`."""
    attempt: int


class TextDelta(TypedDict):
    """The step's text grows by `text`."""

    text: str
    type: Literal["delta"]
    step: str
    """The step's id, then its round or item, as in `draft@2`."""
    attempt: int


class TextEnd(TypedDict):
    """The step's text is now its output, as JSON if that is no string. It is empty if the step has no result."""

    status: Status
    type: Literal["end"]
    step: str
    """The step's id, then its round or item, as in `draft@2`."""
    attempt: int


Labels: TypeAlias = dict[str, str]


class WriteInDoubt(TypedDict):
    """A write whose result is unknown."""

    id: str
    run_id: str
    workflow_id: str
    step_id: str
    correlation_id: str
    reason: str
    """Why it is asked or, for a question, its text."""
    input: Any
    """Exactly what is decided on."""
    digest: str
    """Of `input`."""
    approvers: list[str]
    """Empty means anyone."""
    excluded: str | None
    """Who started the run, if they may not decide."""
    requested_at: str
    deadline: str | None
    labels: NotRequired[dict[str, str]]
    form: NotRequired[Form]
    legacy_id: NotRequired[str]
    """Of its workflow, if that has one."""
    takes_data: bool
    """An answer may have `data`."""
    reply_schema: NotRequired[dict[str, Any]]
    """For a write in doubt whose reply has a JSON Schema. To say that it was made, give `data` that fits."""
    may_decide: bool
    """Whether this caller may decide it now."""
    why_not: str | None
    """Why they may not."""
    decision: Resolution | None


class OutcomeEvent(TypedDict):
    """How a run or an agent's step ended. Only a run's event has `result` and `errors`."""

    outcome_id: str
    status: Status
    correlation_id: str
    source: OutcomeSource
    run_id: str
    usage: Usage
    stubbed: bool
    labels: NotRequired[dict[str, str]]
    outcome_version: NotRequired[str]
    causation_id: NotRequired[str]
    result: NotRequired[Any]
    quality: NotRequired[Any]
    errors: NotRequired[list[Cause]]
    escalation: NotRequired[dict[str, Any] | None]
    policy: NotRequired[dict[str, Any] | None]
    timing: NotRequired[Timing]
    execution_context: NotRequired[dict[str, Any] | None]
    erased: NotRequired[Erased]
    workflow_id: str
    emitted_at: str
    duration_ms: int
    step_id: NotRequired[str | None]
    result_ref: NotRequired[dict[str, Any]]


class Question(TypedDict):
    """A question to a person. Its text is `reason`."""

    id: str
    run_id: str
    workflow_id: str
    step_id: str
    correlation_id: str
    reason: str
    """Why it is asked or, for a question, its text."""
    input: Any
    """Exactly what is decided on."""
    digest: str
    """Of `input`."""
    approvers: list[str]
    """Empty means anyone."""
    excluded: str | None
    """Who started the run, if they may not decide."""
    requested_at: str
    deadline: str | None
    labels: NotRequired[dict[str, str]]
    is_for_caller: bool
    """For a question, whether it is to the run's caller."""
    form: Form
    legacy_id: NotRequired[str]
    """Of its workflow, if that has one."""
    takes_data: bool
    """An answer may have `data`."""
    is_handoff: NotRequired[bool]
    """Set if it asks for a conversation's next reply, in an agent's place."""
    may_decide: bool
    """Whether this caller may decide it now."""
    why_not: str | None
    """Why they may not."""
    decision: Resolution | None


class CronSource(TypedDict):
    cron: str
    """A cron line, with a time zone after it unless that is UTC."""
    input: NotRequired[Any]
    """The input of each run. By default, an empty map."""
    overlap: NotRequired[Overlap]
    missed: NotRequired[Missed]


TransformSettings = TypedDict(
    "TransformSettings",
    {
        "schema": NotRequired[dict[str, Any]],
        "rename": NotRequired[dict[str, str]],
        "from": NotRequired[TextFormat],
        "to": NotRequired[TextFormat],
        "left": NotRequired[str],
        "right": NotRequired[str],
        "on": NotRequired[str],
        "right_on": NotRequired[str],
        "kind": NotRequired[JoinKind],
        "key": NotRequired[str],
        "table": NotRequired[dict[str, Any]],
        "default": NotRequired[Any],
        "into": NotRequired[str],
        "fields": NotRequired[dict[str, Any]],
        "each": NotRequired[Any],
        "keep": NotRequired[str],
        "by": NotRequired[str],
        "subject": NotRequired[str],
        "size": NotRequired[int],
        "overlap": NotRequired[int],
    },
)


class Backoff(TypedDict):
    kind: NotRequired[BackoffKind]
    base_ms: NotRequired[int]
    """The wait before the second attempt."""
    max_ms: NotRequired[int]
    """No wait is longer than this, unless a provider asks for it."""
    multiplier: NotRequired[float]
    """What an exponential wait grows by. By default, 2."""
    increment_ms: NotRequired[int]
    """What a linear wait grows by. By default, `base_ms`."""
    jitter_ms: NotRequired[int]
    """Up to so much is added to each wait, beyond `max_ms`. By default up to a quarter is added, within `max_ms`."""


JoinRule: TypeAlias = JoinWord | JoinQuorum


class Code(TypedDict):
    language: Language
    source: str
    """It reads JSON from standard input, and writes JSON to standard output."""
    memory_mb: NotRequired[int]
    """By default, 256."""
    timeout_ms: NotRequired[int]
    """By default, 30 s."""


class FanIn(TypedDict):
    aggregation: NotRequired[Aggregation]
    reducer: NotRequired[Any]
    """For `custom-reducer-ref`: an expression, or a map of them, over `previous`, the outputs by task id."""
    aggregator_agent_role: NotRequired[str]
    """The role that writes one result of the outputs."""


SubWorkflow = TypedDict(
    "SubWorkflow",
    {
        "workflow_id": str,
        "version": NotRequired[str],
        "phase": NotRequired[Phase],
        "wait_for": NotRequired[ChildWait],
        "depends_on": NotRequired[list[str]],
        "with": NotRequired[Any],
        "timeout_ms": NotRequired[int],
    },
)


class Role(TypedDict):
    function: NotRequired[str]
    """A function that workers have registered. It gets the step's input, and answers in place of a model."""
    model: NotRequired[str]
    """A name from `quorate.toml`."""
    fallback_model: NotRequired[str]
    """The model to ask if `model` fails."""
    instructions: NotRequired[str]
    """A template for the system message."""
    prompt: NotRequired[str]
    """A template for the user message. By default it is the step's input."""
    output_schema: NotRequired[dict[str, Any]]
    """What the answer must fit: a JSON Schema, or a map of field to type. Without it, the answer is text."""
    agent_id: NotRequired[str]
    """What its outcome events and the audit call it. By default, the role's name."""
    version: NotRequired[str]
    """The agent's own version. By default, the workflow's."""
    tools: NotRequired[list[str]]
    """The tools that the model is shown."""
    tools_when: NotRequired[dict[str, str]]
    """For some of those, a condition. Unless it holds for the step, the tool is neither shown nor run. It may read `tenant`."""
    max_tool_calls: NotRequired[int]
    """In one step. By default, 10."""
    memory: NotRequired[Memory]
    queue: NotRequired[str]
    """A queue for the role's steps, in place of the workflow's."""
    max_output_tokens: NotRequired[int]
    """The most tokens of one answer."""
    temperature: NotRequired[float]
    """From 0 to 2. By default, the provider's."""
    effort: NotRequired[Effort]
    stream: NotRequired[bool]
    """Readers get the answer's text as it comes."""
    history: NotRequired[bool]
    """`false` keeps the earlier turns of a conversation from it."""
    knowledge: NotRequired[Knowledge]
    batch: NotRequired[bool]
    """Its calls go through its provider's batch API, which takes hours and costs half."""
    max_reasks: NotRequired[int]
    """How often an invalid answer is sent back to the model within one attempt."""
    latency_budget_ms: NotRequired[int]
    """The time that one attempt may take."""


class Tool(TypedDict):
    description: NotRequired[str]
    """What a model is told of it."""
    http: NotRequired[Http]
    command: NotRequired[Command]
    mcp: NotRequired[Mcp]
    function: NotRequired[str]
    """A function that workers have registered."""
    ask: NotRequired[Ask]
    handoff: NotRequired[Handoff]
    knowledge: NotRequired[Knowledge]
    effect: NotRequired[Effect]
    idempotent: NotRequired[bool]
    """It takes an idempotency key, so a call of unknown result may be sent again."""
    input_schema: NotRequired[dict[str, Any]]
    """What the arguments must fit. A model is shown it."""
    output_schema: NotRequired[dict[str, Any]]
    """What the reply must fit."""
    timeout_ms: NotRequired[int]
    """For one call. By default, 30 s."""
    lock: NotRequired[Any]
    """An expression over `arguments`, or a list of them. Writes for which it is equal take turns."""
    compensation: NotRequired[Undo]
    approvers: NotRequired[list[str]]
    """Who may settle a write that is in doubt. By default, the approvers of the gates before it."""
    exclude_initiator: NotRequired[bool]
    """Whoever started the run may not settle a write that is in doubt."""
    queue: NotRequired[str]
    """A queue for the steps that call it, in place of the workflow's."""


class Gate(TypedDict):
    before: str
    """A step, or a tool, each of whose calls then passes the gate."""
    when: NotRequired[str]
    """The gate applies unless this is certainly false."""
    decision: NotRequired[GateDecision]
    policy: NotRequired[str]
    """A role whose `decision` is allow, escalate or block."""
    approvers: NotRequired[list[str]]
    """By default, anyone."""
    timeout_ms: NotRequired[int]
    """By default, a day."""
    exclude_initiator: NotRequired[bool]
    """Whoever started the run may not answer. By default, true in a high-impact workflow."""
    editable: NotRequired[list[str]]
    """The fields that an approver may correct. A dot leads into a field."""
    required_approvals: NotRequired[int]
    """How many different people must approve. By default, 1."""
    on_reject: NotRequired[OnReject]
    on_timeout: NotRequired[LaterApprovers]


class Budget(TypedDict):
    scope: NotRequired[BudgetScope]
    tokens: NotRequired[int]
    """The most tokens, in and out together."""
    cost: NotRequired[float]
    """In the unit of the models' prices in `quorate.toml`."""
    invocations: NotRequired[int]
    """Calls to models and tools."""
    depth: NotRequired[int]
    """Levels of sub-workflows."""
    on_exhausted: NotRequired[OnExhausted]
    approvers: NotRequired[list[str]]
    """The names or groups that may grant more."""
    timeout_ms: NotRequired[int]
    """How long a request for more waits for them."""
    exclude_initiator: NotRequired[bool]
    """Whoever started the run may not answer. By default, true in a high-impact workflow."""


Emitted: TypeAlias = str | EmittedDetails


class Errors(TypedDict):
    fatal: NotRequired[list[str]]
    """Error codes that are never retried."""
    recoverable: NotRequired[list[str]]
    """Error codes that are retried although they would not be."""
    on_failure: NotRequired[OnFailure]
    escalate_to: NotRequired[str]
    """Who decides on escalations and held steps. It is named in the outcome's `escalation.target`."""
    escalation_timeout_ms: NotRequired[int]
    """How long an escalation waits. By default, a day."""
    exclude_initiator: NotRequired[bool]
    """Whoever started the run may not approve an escalation. By default, true in a high-impact workflow."""


class Conversation(TypedDict):
    on_message: NotRequired[OnMessage]
    window: NotRequired[int]
    """The most earlier turns that a model is shown. By default, 50."""


class Action(TypedDict):
    at: str
    by: str | None
    key_id: str | None
    """Without one, the name is only what the caller claimed."""
    action: ActionKind
    target: str
    details: dict[str, Any]


class Agreement(TypedDict):
    """Of a scorer with the reviews of the same runs."""

    passed_and_good: int
    passed_but_bad: int
    failed_but_good: int
    failed_and_bad: int
    runs: int
    rate: float
    interval: Interval
    kappa: float | None
    """Cohen's: 1 if they always agree, and 0 if only as often as by chance. Null if neither has ever said otherwise."""


class Attempt(TypedDict):
    attempt: int
    status: Status
    ended_at: str
    errors: list[Cause]
    usage: Usage


class Caller(TypedDict):
    owner: str | None
    """With no keys, whoever started the gateway."""
    scopes: list[Scope]
    has_key: bool
    groups: list[str]
    """The caller counts as each of these among approvers."""
    is_signed_in: bool
    """The caller has a session in place of a key."""
    tenant: str | None
    """The one that the key is bound to."""


class Canary(TypedDict):
    version: str
    percent: int
    since: str
    withdraw_on: CanaryLimits
    withdrawn_because: str | None
    canary: CanaryTally
    current: CanaryTally


class Cap(TypedDict):
    of: Spender
    name: str
    per: Period
    cap: float
    spent: float
    action: WhenReached
    reached: bool


class DeadLetter(TypedDict):
    format: int
    id: str
    """For a run, the run's id."""
    kind: LetterKind
    workflow_id: str
    version: str | None
    status: str | None
    errors: list[Cause]
    """The first is the cause."""
    correlation_id: str
    created_at: str
    subject: str | None
    """Of the refused message."""
    labels: NotRequired[dict[str, str]]
    input: NotRequired[Any]
    """Of its run."""
    headers: NotRequired[dict[str, str]]
    """Of the refused message."""
    body: NotRequired[str]
    """Of the refused message."""


class Erasure(TypedDict):
    state: ErasureState
    runs: list[FoundRun]
    """One that is still `open` after an erasure is undoing its writes, and has not been erased."""
    dead_letters: list[str]
    doubtful_dead_letters: list[str]
    """Refused triggers that hold the labels' values, but whose labels cannot be worked out. They are not erased."""


class Fault(TypedDict):
    severity: Severity
    code: str
    file: str
    line: int
    """Counted from 1. A fault of the whole file is at line 1."""
    column: int
    text: str
    """The offending line, or the part of it around the column."""
    message: str
    remedy: str


class Feedback(TypedDict):
    rating: Rating
    comment: str
    by: str | None
    at: str


class Fleet(TypedDict):
    workers: list[Worker]
    queues: list[Queue]
    dead_letters: int


class GraphNode(TypedDict):
    id: str
    kind: NodeKind
    label: str
    detail: str | None
    """A second line."""
    step_id: str | None
    """Of the step or barrier that it stands for."""


Item: TypeAlias = MessageItem | ToolCallItem | QuestionItem | AnswerItem | ReplyItem
"""Something that was said or done in a run."""


class ApiKey(TypedDict):
    id: str
    owner: str
    scopes: list[Scope]
    workflows: list[str]
    origins: list[str]
    requests_per_minute: int | None
    revoked: bool
    groups: NotRequired[list[str]]
    tenant: NotRequired[str]
    created_at: str
    key: NotRequired[str]
    """The secret, when the key is made."""


class ModelCall(TypedDict):
    """A request to a model, and its reply. A call that is under way, was cancelled or lost its worker has no reply."""

    run_id: str
    step: str
    """Its id, then its round or item, as in `draft@2`."""
    call: str
    """`agent`, `guard` or `memory`, then a number, as in `agent-2`."""
    attempt: int
    model: str
    """As provider/model."""
    url: str
    started_at: str
    duration_ms: int | None
    """Null without a reply."""
    status: int | None
    """The HTTP status, or null if the provider did not answer."""
    usage: Usage | None
    error: Cause | None
    messages: list[ModelMessage]
    """The request's conversation, in one form for all providers. Thoughts are left out, and files are only named."""
    text: str | None
    """What the model wrote, or null without a reply."""
    request: Any
    """The body as it was sent, in the provider's protocol."""
    response: Any
    """The body as it came, or null if none did. One that is not JSON, such as a stream, is text."""


class Outcome(TypedDict):
    """The outcome envelope."""

    outcome_id: str
    status: Status
    correlation_id: str
    source: OutcomeSource
    run_id: str
    usage: Usage
    stubbed: bool
    labels: NotRequired[dict[str, str]]
    outcome_version: str
    causation_id: str
    result: Any
    quality: Any
    errors: list[Cause]
    escalation: dict[str, Any] | None
    policy: dict[str, Any] | None
    timing: Timing
    execution_context: dict[str, Any] | None
    erased: NotRequired[Erased]


class Run(TypedDict):
    run_id: str
    workflow_id: str
    version: str
    status: State
    correlation_id: str
    started_at: str
    initiator: str | None
    labels: dict[str, str]
    priority: Literal["normal", "urgent"]
    parent: str | None
    answers: str | None
    """For a workflow whose trigger is a callback, the run that it answers."""
    replay_of: str | None
    input: Any
    timeline: list[Happening]
    timeline_length: int
    """How many entries the whole timeline has."""
    is_turn: bool
    """It is a turn of a conversation."""
    waiting_for: list[Awaited]
    outcome: Outcome | None


class RunScores(TypedDict):
    scoring_run_id: str | None
    scores: list[Score]
    review: Feedback | None
    feedback: list[Feedback]


class RunSummary(TypedDict):
    run_id: str
    workflow_id: str
    version: str
    status: State
    correlation_id: str
    started_at: str
    completed_at: str | None
    labels: dict[str, str]
    parent: str | None
    replay_of: str | None


class ScorerSums(TypedDict):
    name: str
    passed: int
    failed: int
    unscored: int
    pass_rate: float | None
    interval: Interval | None
    mean_grade: float | None
    agreement: Agreement | None


class StepSummary(TypedDict):
    step: str
    """Its id, then its round or item, as in `draft@2`."""
    step_id: str
    state: StepState
    reached_at: str
    ended_at: str | None
    attempts: list[Attempt]
    """Those that have ended."""
    usage: Usage
    model: str | None
    stubbed: bool
    child: str | None
    """The run that it started."""
    inherited_from: str | None
    """The run whose result it took."""
    exchanges_left_out: int
    """How many exchanges of its memory the model was not shown."""
    policy: list[PolicyDecision]
    """What its gates and approvers decided."""


class StepDetail(TypedDict):
    step: str
    """Its id, then its round or item, as in `draft@2`."""
    step_id: str
    state: StepState
    reached_at: str
    ended_at: str | None
    attempts: list[Attempt]
    """Those that have ended."""
    usage: Usage
    model: str | None
    stubbed: bool
    child: str | None
    """The run that it started."""
    inherited_from: str | None
    """The run whose result it took."""
    exchanges_left_out: int
    """How many exchanges of its memory the model was not shown."""
    policy: list[PolicyDecision]
    """What its gates and approvers decided."""
    previous: str | None
    """The round or item before it, of the same `step_id`."""
    next: str | None
    """The one after it."""
    input: Any
    """What the step read, as an object by name. `previous` is its input."""
    prompt: str | None
    """For an agent."""
    output: Any
    tool_calls: list[ToolCall]


class StepGroup(TypedDict):
    step_id: str
    state: StepState
    count: int
    """Of its rounds and items."""
    step: str
    """The last of them."""
    inherited_from: str | None
    """The run whose result that one took."""


class Tally(TypedDict):
    required: float
    decision: Any
    """Null until there is one."""
    votes: list[Vote]


TextEvent: TypeAlias = TextReset | TextDelta | TextEnd
"""A change to a step's text. The first that a reader is told of a step is a reset."""


class Turn(TypedDict):
    """One message of a conversation, and what its run has made of it."""

    run_id: str
    status: State
    started_at: str
    items: list[Item]


class UsageReport(TypedDict):
    by: list[str]
    rows: list[dict[str, Any]]
    """One for each combination of values. It has a field for each name in `by`, and those of `total`."""
    total: UsageSums


class VersionScores(TypedDict):
    version: str
    scorers: list[ScorerSums]
    feedback: FeedbackCounts
    reviews: ReviewCounts


class Workflow(TypedDict):
    workflow_id: str
    legacy_id: str | None
    current: str | None
    paused: bool
    versions: list[DeployedVersion]
    aliases: dict[str, str]
    queues: list[str]
    canary: NotRequired[Canary | None]


TriggerSource: TypeAlias = str | CronSource


class Retries(TypedDict):
    max_attempts: NotRequired[int]
    """The first attempt counts."""
    backoff: NotRequired[Backoff]
    compensation: NotRequired[Any]
    """A description. Writes are undone by their tools' own `compensation`."""


Roles: TypeAlias = list[str] | dict[str, Role]


Tools: TypeAlias = list[str] | dict[str, Tool]


Approvals: TypeAlias = NoApproval | list[Gate]


class Output(TypedDict):
    result_schema: NotRequired[dict[str, Any]]
    """What the result must fit: a JSON Schema, or a map of field to type."""
    emitted_events: NotRequired[list[Emitted]]
    """The events that are published when a run succeeds."""
    outcome_status_on_success: NotRequired[SuccessStatus]
    partial_failure_conditions: NotRequired[list[str]]
    """Conditions on `result`, `input` or any step. If one holds, the run is `partial`."""
    review_sample_rate: NotRequired[float]
    """The share of `response_finalized` events that are also sent for review. By default, 0.05."""


class Barrier(TypedDict):
    step: str
    step_id: str
    state: State
    width: int
    arrived: int
    """The branches that have ended or, once it has decided, were counted."""
    tally: Tally | None


class History(TypedDict):
    turns: list[Turn]
    """Oldest first."""
    is_with_person: bool
    """It has been handed to people, who answer in the agent's place."""


class Deployment(TypedDict):
    workflow_id: str
    version: str
    released: bool
    changed: bool
    current: str
    """The version that new runs get."""
    canary_percent: int | None
    warnings: list[Fault]


class Graph(TypedDict):
    nodes: list[GraphNode]
    edges: list[GraphEdge]


class RunSteps(TypedDict):
    status: State
    steps: list[StepSummary]
    """In the order in which they were reached."""
    total: int
    """How many steps match."""
    groups: list[StepGroup]
    """One for each `step_id` and state, in the order in which they were first reached."""
    usage: Usage
    barriers: list[Barrier]


class WorkflowGraph(TypedDict):
    version: str
    purpose: str | None
    input_schema: dict[str, Any] | None
    """A JSON Schema."""
    is_conversation: bool
    graph: Graph


class Contract(TypedDict):
    """A Quorate workflow contract."""

    workflow_id: str
    """The workflow's identity across versions: letters, digits, `-` and `_`."""
    name: NotRequired[str]
    """A title for people to read."""
    domain: NotRequired[str]
    """The area that it belongs to. It appears in the outcome's `source`."""
    purpose: NotRequired[str]
    """What it is for. A model that is offered the workflow as a tool is told this."""
    version: NotRequired[str]
    """MAJOR.MINOR.PATCH."""
    trigger_type: NotRequired[TriggerType]
    trigger_source: NotRequired[TriggerSource]
    input_contract: NotRequired[dict[str, Any]]
    """A JSON Schema, or a map of field to type."""
    validation_rules: NotRequired[list[str]]
    """Conditions on `input` that must all hold before a run starts."""
    execution_pattern: Pattern
    agent_roles: NotRequired[Roles]
    tool_dependencies: NotRequired[Tools]
    side_effects: NotRequired[list[str]]
    """Every tool that writes, and every subject that a `publish-event` step writes to."""
    approval_requirements: NotRequired[Approvals]
    budget: NotRequired[Budget]
    output_contract: NotRequired[Output]
    idempotency_strategy: NotRequired[Idempotency]
    retry_policy: NotRequired[Retries]
    error_policy: NotRequired[Errors]
    observability_signals: NotRequired[list[str]]
    """What is recorded of each run. A release lists `execution_pattern`."""
    security_scope: NotRequired[list[str]]
    """The hosts, programs and MCP servers that its tools reach."""
    concurrency: NotRequired[Concurrency]
    max_concurrency: NotRequired[int]
    """The most steps that one run has under way at once, with all its maps, subgoals and children."""
    impact: NotRequired[Impact]
    workflow_class: NotRequired[WorkflowClass]
    legacy_id: NotRequired[str]
    """An id that it had elsewhere. Lists and searches find it by this too."""
    requires_observability_families: NotRequired[list[str]]
    """What is gathered of each run: retrieval, groundedness, cost, risk_alignment or user_trust."""
    composition_notes: NotRequired[str]
    """How patterns are nested. A release that nests them needs it."""
    migration_notes: NotRequired[str]
    """What users must do about a MAJOR version's incompatible changes."""
    transcripts: NotRequired[bool]
    """`false` keeps no record of what models were sent and what they replied."""
    conversation: NotRequired[Conversation]
    labels: NotRequired[dict[str, Any]]
    """What its runs are filed under: each name with an expression over `input`. The label `tenant` says whose run it is."""
    priority: NotRequired[Priority]
    scoring: NotRequired[Scoring]


Pattern = TypedDict(
    "Pattern",
    {
        "primary": NotRequired[Primary],
        "composition_notes": NotRequired[str],
        "timeout_ms": NotRequired[int],
        "steps": NotRequired[list["Task"]],
        "streaming": NotRequired[bool],
        "tasks": NotRequired[list["Task"]],
        "wait_for": NotRequired[WaitFor],
        "condition_source": NotRequired[str],
        "branches": NotRequired[list[ConditionalBranch]],
        "fan_out": NotRequired["FanOut"],
        "fan_in": NotRequired[FanIn],
        "max_iterations": NotRequired[int],
        "convergence_condition": NotRequired[str],
        "loop_agent_role": NotRequired[str],
        "task_class": NotRequired[str],
        "interval_ms": NotRequired[int],
        "on_max_iterations_exceeded": NotRequired[OnLimit],
        "voters": NotRequired[list["Task"]],
        "quorum": NotRequired[QuorumSize],
        "voting_function": NotRequired[VotingFunction],
        "on_quorum_failure": NotRequired[OnQuorumFailure],
        "conflict_resolution": NotRequired[ConflictResolution],
        "proceed_on": NotRequired[Any],
        "sub_workflows": NotRequired[list[SubWorkflow]],
        "producer_agent_role": NotRequired[str],
        "critic_agent_role": NotRequired[str],
        "quality_threshold": NotRequired[Threshold],
        "on_threshold_not_met": NotRequired[OnLimit],
        "critique_output_field": NotRequired[str],
        "for_each": NotRequired[str],
        "as": NotRequired[str],
        "max_concurrency": NotRequired[int],
        "max_items": NotRequired[int],
        "on_partial_failure": NotRequired[OnPartialFailure],
        "over": NotRequired[str],
        "batch_size": NotRequired[int],
        "findings": NotRequired[str],
        "dedupe_by": NotRequired[list[str]],
        "dry_rounds": NotRequired[int],
        "confirm": NotRequired[list["Task"]],
        "planner_agent_role": NotRequired[str],
        "roles": NotRequired[list[str]],
        "tools": NotRequired[list[str]],
        "max_subgoals_per_wave": NotRequired[int],
        "max_plan_rounds": NotRequired[int],
        "isolation": NotRequired[Isolation],
        "synthesizer_agent_role": NotRequired[str],
    },
)


Task = TypedDict(
    "Task",
    {
        "step_id": NotRequired[str],
        "step_type": NotRequired[StepType],
        "agent_role": NotRequired[str],
        "task_class": NotRequired[str],
        "prompt": NotRequired[str],
        "model": NotRequired[str],
        "input_schema": NotRequired[dict[str, Any]],
        "output_schema": NotRequired[dict[str, Any]],
        "transform": NotRequired[str],
        "function_ref": NotRequired[str],
        "settings": NotRequired[TransformSettings],
        "callback": NotRequired[Callback],
        "execution_pattern": NotRequired[Pattern],
        "depends_on": NotRequired[list[str]],
        "when": NotRequired[str],
        "with": NotRequired[Any],
        "timeout_ms": NotRequired[int],
        "retry_policy": NotRequired[Retries],
        "accept_partial": NotRequired[bool],
        "count": NotRequired[int],
        "weight": NotRequired[float],
        "silo": NotRequired[str],
        "for_each": NotRequired[str],
        "as": NotRequired[str],
        "max_concurrency": NotRequired[int],
        "max_items": NotRequired[int],
        "on_partial_failure": NotRequired[OnPartialFailure],
        "join": NotRequired[JoinRule],
        "expected_predecessors": NotRequired[int],
        "code": NotRequired[Code],
        "cache_ms": NotRequired[int],
        "anchor": NotRequired[bool],
        "public": NotRequired[bool],
        "ask": NotRequired[Ask],
        "on_failure": NotRequired[OnStepFailure],
    },
)


class FanOut(TypedDict):
    tasks: NotRequired[list[Task]]
    """The tasks, which all start at once."""
    timeout_ms: NotRequired[int]
    """How long they are waited for."""
    on_partial_failure: NotRequired[OnPartialFailure]
