// What the console's JSDoc comments refer to: its vendored globals, and the parts of openapi.json that it reads.

import type * as Preact from 'preact';

declare global {
  const preactHooks: typeof import('preact/hooks');
  const preact: typeof Preact;
  const dagre: typeof import('@dagrejs/dagre');

  interface JSON {
    rawJSON(text: string): unknown;
  }

  type Children = Preact.ComponentChildren;
  type View = Preact.FunctionComponent<ViewProps>;
  type ViewProps = {id: string; query: Record<string, string>};
  type Query = Record<string, string | number | null | undefined>;
  type Loaded<T> = {data?: T; error?: import('../../services/gateway/console/api.js').Failure; reload: () => void};

  namespace Api {
    type Scope = 'trigger' | 'read' | 'approve' | 'admin';
    type Caller = {
      owner: string | null; scopes: Scope[]; groups: string[]; has_key: boolean; is_signed_in: boolean;
      tenant?: string | null;
    };
    type Error = {code: string; message: string; step_id?: string | null};

    interface Usage {
      input_tokens: number;
      output_tokens: number;
      cached_input_tokens?: number;
      cache_write_tokens?: number;
      reasoning_tokens?: number;
      cost?: number;
      calls_with_unknown_tokens?: number;
    }

    interface RunSummary {
      run_id: string;
      workflow_id: string;
      version: string;
      status: string;
      correlation_id: string;
      started_at: string;
      completed_at: string | null;
      replay_of: string | null;
    }

    interface Run extends Omit<RunSummary, 'completed_at'> {
      labels: Record<string, string>;
      priority: 'normal' | 'urgent';
      initiator: string | null;
      parent: string | null;
      input: unknown;
      timeline: {at: string; step: string | null; event: string; detail: string}[];
      timeline_length: number;
      is_turn: boolean;
      waiting_for: {step: string; state: string; detail: string; deadline: string | null}[];
      outcome: {result: unknown; errors: Error[]; timing: {completed_at?: string}; usage: Usage; stubbed: boolean} | null;
    }

    type Node = {id: string; kind: string; label: string; detail: string | null; step_id: string | null};
    type Graph = {nodes: Node[]; edges: {from: string; to: string; label: string | null; dashed: boolean}[]};

    interface Step {
      step: string;
      step_id: string;
      state: string;
      reached_at: string;
      ended_at: string | null;
      attempts: {attempt: number; status: string; ended_at: string; errors: Error[]; usage: Usage}[];
      usage: Usage;
      model: string | null;
      stubbed: boolean;
      child: string | null;
      inherited_from: string | null;
      exchanges_left_out: number;
      policy: {gate: string; decision: string; by: string; reason: string}[];
    }

    interface StepDetails extends Step {
      input: unknown;
      prompt: string | null;
      previous: string | null;
      next: string | null;
      output: unknown;
      tool_calls: {tool: string; arguments: unknown; state: string; output: unknown; error: Error | null}[];
    }

    interface ModelCall {
      call: string;
      attempt: number;
      model: string;
      url: string;
      started_at: string;
      duration_ms: number | null;
      status: number | null;
      usage: Usage | null;
      error: Error | null;
      messages: {role: string; text: string}[];
      text: string | null;
      request: unknown;
      response: unknown;
    }

    type Transcript = {kept: boolean; calls: ModelCall[]; next: string | null};
    type TextEvent = {step: string; attempt: number} & (
      {type: 'reset'} | {type: 'delta'; text: string} | {type: 'end'; status: string}
    );

    type Tally = {required: number; decision: unknown; votes: {voter: string; vote: unknown; weight: number}[]};
    type Barrier = {step: string; step_id: string; state: string; width: number; arrived: number; tally: Tally | null};

    type Group = {step_id: string; state: string; count: number; step: string; inherited_from: string | null};
    type Steps = {steps: Step[]; total: number; groups: Group[]; barriers: Barrier[]; usage: Usage};

    type Form = {schemas: object[]; is_required: boolean; editable: string[]; value: unknown};
    type Ending = {decision: string; by: string; at: string; reason: string; data?: unknown};

    interface Wait {
      id: string;
      run_id: string;
      workflow_id: string;
      step_id: string;
      reason: string;
      input: unknown;
      digest: string;
      approvers: string[];
      excluded: string | null;
      takes_data: boolean;
      reply_schema?: object;
      form?: Form;
      correction?: {by: string; original: unknown; value: unknown};
      approved_by?: string[];
      approvals_needed?: number;
      is_hold?: boolean;
      is_handoff?: boolean;
      is_for_caller?: boolean;
      may_decide: boolean;
      why_not: string | null;
      decision?: Ending | null;
      requested_at: string;
      deadline: string | null;
    }

    type Item =
      | {type: 'message'; text: string}
      | {type: 'tool_call'; tool: string; arguments: unknown; result: unknown}
      | {type: 'question'; id: string; text: string; schema: object}
      | {type: 'answer'; value: unknown}
      | {type: 'reply'; text: string; by_person: boolean};
    type Conversation = {turns: {run_id: string; status: string; items: Item[]}[]; is_with_person: boolean};

    interface Workflow {
      workflow_id: string;
      current: string | null;
      paused: boolean;
      versions: {version: string; released: boolean; withdrawn: boolean}[];
      aliases: Record<string, string>;
      legacy_id: string | null;
      canary?: Canary | null;
    }

    interface CanaryTally {
      runs: number;
      failed: number;
      scored: number;
      failed_a_scorer: number;
      over_cost: number | null;
      over_time: number | null;
      mean_cost: number | null;
      mean_duration_ms: number | null;
    }

    interface Canary {
      version: string;
      percent: number;
      withdrawn_because: string | null;
      canary: CanaryTally;
      current: CanaryTally;
    }

    type Interval = {low: number; high: number};
    type Feedback = {rating: string; comment: string; by: string | null};

    interface ScorerSums {
      name: string;
      passed: number;
      failed: number;
      unscored: number;
      pass_rate: number | null;
      interval: Interval | null;
      agreement:
        | {rate: number; interval: Interval; kappa: number | null; passed_but_bad: number; failed_but_good: number}
        | null;
    }

    interface VersionScores {
      version: string;
      scorers: ScorerSums[];
      feedback: {good: number; bad: number};
      reviews: {good: number; bad: number; awaited: number};
    }

    interface RunScores {
      scoring_run_id: string | null;
      scores: {scorer: string; passed: boolean | null; reason: string}[];
      review: Feedback | null;
      feedback: Feedback[];
    }

    interface WorkflowVersion {
      version: string;
      purpose: string | null;
      input_schema: object | null;
      is_conversation: boolean;
      graph: Graph;
    }

    type Cause = {workflow_id: string; code: string; count: number};

    interface DeadLetter {
      id: string;
      kind: string;
      workflow_id: string;
      version: string | null;
      status: string | null;
      errors: Error[];
      correlation_id: string;
      created_at: string;
      subject: string | null;
      input?: unknown;
      headers?: object;
      body?: string;
    }

    interface Worker {
      id: string;
      host: string;
      version: string;
      started_at: string;
      concurrency: number;
      busy: number;
      queues: string[];
    }

    type UsageSums = {
      calls: number; input_tokens: number; output_tokens: number; cost: number; unpriced_calls: number;
      unknown_calls: number; unknown_tokens_at_most: number; unknown_cost_at_most: number;
    };
    type UsageReport = {by: string[]; rows: (UsageSums & Record<string, unknown>)[]; total: UsageSums};
    type Fleet = {workers: Worker[]; queues: {name: string; depth: number; oldest_ms: number}[]; dead_letters: number};
  }
}
