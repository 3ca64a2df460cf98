// How a step fails, and what the log is told of that.

import { inspect } from "node:util";

/**
 * Fails a step under a `code` of your own, in UPPER_SNAKE case.
 *
 * `retry` makes the error recoverable. `refused` promises that nothing was done; without that promise, a write that is
 * not idempotent waits for a person.
 */
export class StepError extends Error {
  override readonly name = "StepError";
  readonly code: string;
  readonly retry: boolean;
  readonly refused: boolean;

  constructor(message: string, options: { code?: string; retry?: boolean; refused?: boolean; cause?: unknown } = {}) {
    super(message, options);
    this.code = options.code ?? "TOOL_FAILED";
    this.retry = options.retry ?? false;
    this.refused = options.refused ?? false;
  }
}

/** What the run is told of something thrown. Its message may quote the input, so that stays out of the worker's log. */
export function logged(thrower: string, thrown: unknown): StepError {
  const { kind, message, frames } = describe(thrown);
  process.stderr.write([`${thrower} threw ${kind}:`, ...frames, ""].join("\n"));
  return new StepError(`${kind}: ${message}`);
}

export function describe(thrown: unknown): { kind: string; message: string; frames: string[] } {
  if (!(thrown instanceof Error)) return { kind: typeof thrown, message: inspect(thrown), frames: [] };
  const message = asText(thrown.message);
  const stack = asText(thrown.stack).split("\n");
  const frames = stack.filter((line) => line.startsWith("    at ") && !message.includes(line));
  return { kind: thrown.constructor.name, message, frames };
}

/** JavaScript can put anything into an error's fields, and the worker reads only these types. */
export function fieldsOf(error: Record<"code" | "message" | "retry" | "refused", unknown>): object {
  const { code, message, retry, refused } = error;
  return { code: asText(code), message: asText(message), retry: retry === true, refused: refused === true };
}

function asText(value: unknown): string {
  return (typeof value === "string" ? value : inspect(value)).toWellFormed();
}
