export { Client } from "./client/client.js";
export { QuorateError } from "./client/error.js";
export type { AgUiEvent, RunEvent } from "./client/events.js";
export type * from "./client/options.js";
export type { TextStream } from "./client/text-stream.js";
export type { Reply } from "./client/waiting.js";
export { StepError } from "./steps/errors.js";
export { type ReportedUsage, step, type StepContext, type StepOptions } from "./steps/registry.js";
export { serve } from "./steps/serve.js";
export type {
  Action,
  ApiKey,
  Approval,
  Caller,
  Cap,
  Contract,
  DeadLetter,
  Decision,
  Deployment,
  Erasure,
  Fault,
  Feedback,
  Fleet,
  Gate,
  Graph,
  Happening,
  History,
  Item,
  LetterCause,
  LetterResult,
  ModelCall,
  Outcome,
  OutcomeEvent,
  Pattern,
  Promotion,
  Question,
  QuestionItem,
  RecordedCase,
  Role,
  Run,
  RunScores,
  RunSteps,
  RunSummary,
  Score,
  State,
  Status,
  StepDetail,
  StepSummary,
  Task,
  TextEvent,
  Tool,
  Trace,
  Turn,
  UsageReport,
  VersionScores,
  Workflow,
  WorkflowGraph,
  WriteInDoubt,
} from "./types.js";
