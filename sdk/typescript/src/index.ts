export { Client, QuorateError } from "./client.js";
export { serve, step, StepError } from "./steps.js";
export type {
  Approval,
  Contract,
  DeadLetter,
  Decision,
  Deployment,
  Fault,
  Gate,
  Outcome,
  OutcomeEvent,
  Pattern,
  Role,
  Run,
  RunSummary,
  Task,
  Tool,
} from "./types.js";
