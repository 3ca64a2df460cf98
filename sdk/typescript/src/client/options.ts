// What the client's methods take.

import type { ActionKind, Labels, QuestionItem, State, Status, StepState } from "../types.js";

export interface ClientOptions {
  /** By default `QUORATE_URL`, or else `http://127.0.0.1:8080`. */
  url?: string;
  /** By default `QUORATE_API_KEY`. */
  apiKey?: string;
  /** How long a request that finds the gateway away or busy is sent again. By default, 30 seconds. */
  retryForMs?: number;
}

export interface DeployOptions {
  draft?: boolean;
  /** A name to point at this version. */
  alias?: string;
  /** It gets only this share, in per cent, of the runs that ask for no version. */
  canary?: number;
  /** The canary's limits, such as `failures,score,cost=0.05,time=30s`. */
  withdrawOn?: string;
}

export interface VisitorOptions {
  /** Whose memory, conversations and questions these are: `qv_` and 64 hex digits that nobody else can guess. */
  visitor?: string;
}

export interface VersionOptions {
  /** A version, a range or an alias. By default, the current version. */
  version?: string;
}

export interface StartOptions extends VisitorOptions, VersionOptions {
  /** One key makes one run. By default, a random one. */
  key?: string;
  correlationId?: string;
  /** The W3C trace that the run joins. */
  traceparent?: string;
  /** These two prevail over the contract's. */
  labels?: Labels;
  priority?: "normal" | "urgent";
}

export interface WaitOptions {
  /** After so long, rounded up to seconds, the run goes on without the caller. */
  timeoutMs?: number;
  signal?: AbortSignal;
}

export interface RunOptions extends StartOptions, WaitOptions {
  /** Gives the answer to a question to the caller. Without it, a question throws `QUESTION_OPEN`. */
  onQuestion?: (question: QuestionItem) => unknown;
}

export interface StreamOptions {
  /** It ends the stream, and the run goes on. */
  signal?: AbortSignal;
}

/** The protocol's `RunAgentInput`, as far as a gateway reads it. */
export interface AgUiInput {
  threadId: string;
  runId: string;
  messages?: object[];
  forwardedProps?: { input?: object };
  resume?: { interruptId: string; status: "resolved" | "cancelled"; payload?: unknown }[];
}

/** Each is a time, a date, or how long ago, such as `2h`. */
export interface Period {
  since?: string;
  until?: string;
}

export interface WorkflowFilter {
  workflowId?: string;
  /** It must have all of these. */
  labels?: Labels;
}

export interface RunFilter extends WorkflowFilter, Period {
  status?: State;
  version?: string;
  correlationId?: string;
  /** Only those that were sampled for review, and have none. */
  awaitsReview?: boolean;
}

export interface OutcomeFilter extends WorkflowFilter, StreamOptions {
  status?: Status;
  source?: "agent" | "workflow";
  correlationId?: string;
  since?: string;
}

export interface TimelineOptions {
  /** Only so many entries of the timeline, by default its last, and of `waiting_for`. */
  timeline?: number;
  /** How many of the timeline's first entries to pass over. */
  timelineOffset?: number;
}

export interface StepFilter {
  /** Only this step's rounds and items. */
  stepId?: string;
  state?: StepState;
  /** A part of a step's name, such as `look@77`. */
  search?: string;
  offset?: number;
  limit?: number;
}

export interface WaitFilter extends WorkflowFilter {
  runId?: string;
  /** Words that must all be in it. */
  search?: string;
  /** Only those that this key may decide. */
  mine?: boolean;
}

export interface DecisionOptions {
  reason?: string;
  /** The decision counts only if this is what it is about. */
  digest?: string;
  /** Who decides, on a gateway that has no keys. */
  by?: string;
}

export interface AnswerOptions extends DecisionOptions {
  /** The fields that a correction changes, the output of a step that is held, or the reply to a write. */
  data?: unknown;
  /** In place of `data`, the value as a person would type it. */
  text?: string;
}

export type Rating = "good" | "bad";

export interface ReplayOptions extends VersionOptions {
  /** A corrected input. */
  input?: unknown;
}

export interface DryRunOptions {
  /** Every check is made, and nothing is changed. */
  dryRun?: boolean;
}

export interface UsageFilter extends WorkflowFilter, Period {
  /** What has a row for each of its values. By default, `workflow`. */
  by?: ("workflow" | "root" | "version" | "model" | "step" | "day" | "tenant" | `label:${string}`)[];
}

export interface ActionFilter extends Period {
  by?: string;
  action?: ActionKind;
  target?: string;
}

export interface KeyOptions {
  scopes?: ("trigger" | "read" | "approve" | "admin")[];
  /** The owner also counts as each of these among approvers. */
  groups?: string[];
  /** With any, it is a token for web pages. */
  workflows?: string[];
  /** The sites that may use a token. */
  origins?: string[];
  tenant?: string;
  requestsPerMinute?: number;
}

export interface CapName {
  of: "tenant" | "workflow";
  /** `*` stands for each that has no cap of its own. */
  name: string;
  per: "day" | "month";
}

export interface CapOptions extends CapName {
  cap: number;
  /** By default, `hold`. */
  action?: "hold" | "refuse";
}

export interface EraseOptions {
  labels?: Labels;
  runIds?: string[];
  /** Without it, the runs are only listed. */
  confirm?: boolean;
  /** How long to wait for a ledger, rounded up to seconds. By default, 25 seconds. */
  timeoutMs?: number;
}
