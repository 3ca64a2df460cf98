import type { Fault, QuestionItem } from "../types.js";

/** A request that was refused or not answered. A run that fails is not an error, but an `Outcome`. */
export class QuorateError extends Error {
  override readonly name = "QuorateError";
  /** The API's code, or else `GATEWAY_UNREACHABLE`, `UNEXPECTED_RESPONSE`, `WAIT_TIMEOUT` or `QUESTION_OPEN`. */
  readonly code: string;
  /** The HTTP status. */
  readonly status: number | undefined;
  /** What is wrong with a contract. */
  readonly faults: Fault[];
  /** The run that a wait or a stream left. */
  runId: string | undefined;
  /** What that run asks. */
  question: QuestionItem | undefined;

  constructor(
    code: string,
    message: string,
    options: { status?: number; faults?: Fault[]; runId?: string; question?: QuestionItem; cause?: unknown } = {},
  ) {
    super(message, options);
    this.code = code;
    this.status = options.status;
    this.faults = options.faults ?? [];
    this.runId = options.runId;
    this.question = options.question;
  }
}
