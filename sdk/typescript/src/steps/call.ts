// One call to a step, and the lines that are written about it. A line that the worker cannot read fails every call in
// the process, so none is written.

import { encode } from "../json.js";
import { describe, fieldsOf, logged, StepError } from "./errors.js";
import { handlerOf, type ReportedUsage, type StepContext } from "./registry.js";

const MAX_LINE_BYTES = 32 * 1024 * 1024;
// The worker reads 127 levels of JSON, and the line itself is one.
const MAX_OUTPUT_DEPTH = 126;
// A character takes at most six bytes in JSON.
const MAX_TEXT_LENGTH = 1024 * 1024;
const MAX_TOKENS = 2 ** 32 - 1;

export interface Request {
  id?: number;
  function: string;
  input: unknown;
  key?: string | null;
  correlation_id?: string | null;
  traceparent?: string | null;
  takes_reports?: boolean;
}

export class Call {
  readonly #request: Request;
  readonly #write: (text: string) => void;
  readonly #controller = new AbortController();
  #isAnswered = false;
  /** The first half of a surrogate pair, with which the last text ended. */
  #heldText = "";

  constructor(request: Request, write: (text: string) => void) {
    this.#request = request;
    this.#write = write;
  }

  /** Calls the handler, and answers once that has settled. */
  async run(): Promise<void> {
    const { function: name, input } = this.#request;
    const handler = handlerOf(name);
    if (!handler) {
      this.#fail(new StepError(`there is no step named ${name}`, { code: "TOOL_NOT_CONFIGURED", refused: true }));
      return;
    }
    try {
      this.#succeed(await handler(input as never, this.#context()));
    } catch (thrown) {
      this.#fail(this.#errorOf(thrown));
    }
  }

  /** The answer still waits for the handler, since its absence is how the worker learns that a process is stuck. */
  cancel(): void {
    this.#controller.abort();
  }

  /** For what the handler has thrown where nothing awaits it. It may never settle now, so this answers at once. */
  abandon(thrown: unknown): void {
    const error = this.#errorOf(thrown);
    if (this.#controller.signal.aborted) return;
    this.#fail(error);
    this.#controller.abort();
  }

  #context(): StepContext {
    const { key = null, correlation_id: correlationId = null, traceparent = null } = this.#request;
    return {
      key,
      correlationId,
      traceparent,
      signal: this.#controller.signal,
      reportUsage: this.#reportUsage.bind(this),
      streamText: this.#streamText.bind(this),
    };
  }

  #reportUsage(usage: ReportedUsage): void {
    if (!this.#request.takes_reports) {
      const name = this.#request.function;
      throw new Error(`only a role's function can report usage, and ${name} was called as a tool`);
    }
    this.#report({ usage: usageFields(usage) });
  }

  #streamText(text: string): void {
    if (typeof text !== "string") throw new TypeError("streamText takes a string");
    if (!this.#request.takes_reports) return;
    for (let start = 0; start < text.length; start += MAX_TEXT_LENGTH) {
      const piece = this.#heldText + text.slice(start, start + MAX_TEXT_LENGTH);
      const end = /[\ud800-\udbff]/.test(piece.slice(-1)) ? piece.length - 1 : piece.length;
      this.#heldText = piece.slice(end);
      if (end > 0) this.#report({ text: piece.slice(0, end).toWellFormed() });
    }
  }

  /** A report after the answer would be taken for one of the next call. */
  #report(report: object): void {
    if (!this.#isAnswered) this.#write(this.#line("report", encode(report, "report")));
  }

  #errorOf(thrown: unknown): StepError {
    if (thrown instanceof StepError) return thrown;
    if (this.#controller.signal.aborted) return new StepError("the call was given up");
    return logged(this.#request.function, thrown);
  }

  #succeed(output: unknown): void {
    try {
      this.#answer("output", encode(output, "output", MAX_OUTPUT_DEPTH));
    } catch (thrown) {
      this.#fail(new StepError(describe(thrown).message, { code: "OUTPUT_INVALID" }));
    }
  }

  #fail(error: StepError): void {
    this.#answer("error", JSON.stringify(fieldsOf(error)));
  }

  #answer(field: "output" | "error", json: string): void {
    if (this.#isAnswered) return;
    const line = this.#line(field, json);
    if (Buffer.byteLength(line) > MAX_LINE_BYTES) {
      const message = `the ${field} of ${this.#request.function} is larger than 32 MiB`;
      this.#fail(new StepError(message, { code: "VALUE_TOO_LARGE" }));
      return;
    }
    this.#isAnswered = true;
    this.#write(line);
  }

  #line(field: string, json: string): string {
    const { id } = this.#request;
    return id === undefined ? `{"${field}":${json}}\n` : `{"id":${id},"${field}":${json}}\n`;
  }
}

function usageFields(usage: Partial<ReportedUsage>): object {
  const { inputTokens = 0, outputTokens = 0, cost, model } = usage;
  for (const [name, count] of Object.entries({ inputTokens, outputTokens })) {
    const isCount = Number.isInteger(count) && count >= 0 && count <= MAX_TOKENS;
    if (!isCount) throw new TypeError(`${name} must be a whole number from 0 to ${MAX_TOKENS}`);
  }
  if (cost !== undefined && !(Number.isFinite(cost) && cost >= 0)) {
    throw new TypeError("cost must be a number, and not negative");
  }
  if (model !== undefined && (typeof model !== "string" || model.length > MAX_TEXT_LENGTH)) {
    throw new TypeError("model must be a model's name");
  }
  return { model, input_tokens: inputTokens, output_tokens: outputTokens, cost };
}
