export { Client, QuorateError, type TextStream } from "./client.js";
export { serve, step, StepError } from "./steps.js";
export type {
  Approval,
  Contract,
  DeadLetter,
  Decision,
  Deployment,
  Fault,
  Gate,
  ModelCall,
  Outcome,
  OutcomeEvent,
  Pattern,
  Role,
  Run,
  RunSummary,
  Task,
  TextEvent,
  Tool,
} from "./types.js";
