// Answers a worker's calls, which come and go as lines of JSON on standard input and output.

import { closeSync, fstatSync, openSync } from "node:fs";
import { Socket } from "node:net";
import { inspect, promisify } from "node:util";

import { encode } from "./json.js";

interface Context {
  /** The idempotency key, if the tool is `idempotent`. */
  key: string | null;
  /** The run's correlation id. */
  correlationId: string | null;
  /** The W3C trace context. */
  traceparent: string | null;
}

type Handler<Input> = (input: Input, context: Context) => unknown;

interface Call {
  function: string;
  input: unknown;
  key?: string | null;
  correlation_id?: string | null;
  traceparent?: string | null;
}

const steps = new Map<string, Handler<never>>();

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

/**
 * Registers a function, or anything with `invoke`, for `serve`.
 *
 * It is called with the step's input. A function also gets the idempotency key, the correlation id and the trace.
 */
export function step<Input>(name: string, target: Handler<Input> | { invoke(input: Input): unknown }): void {
  if (typeof name !== "string" || !name) throw new TypeError("a step needs a name: step(name, target)");
  if (steps.has(name)) throw new Error(`there is already a step named ${name}`);
  if (typeof target === "function") steps.set(name, target);
  else if (typeof target.invoke === "function") steps.set(name, (input: Input) => target.invoke(input));
  else throw new TypeError(`a step is a function or has \`invoke\`, unlike ${name}`);
}

/** Answers a worker's calls to the registered steps, and ends the process when the worker is done with it. */
export async function serve(): Promise<never> {
  const write = takeStandardOutput();
  // The first line break ends whatever was printed before.
  await write(`\n${JSON.stringify({ protocol: 1, functions: [...steps.keys()] })}\n`);
  for await (const line of lines(process.stdin.setEncoding("utf8"))) {
    await write(`${await answer(JSON.parse(line) as Call)}\n`);
  }
  process.exit(0);
}

/** Sends all that is printed to standard error, and returns the only way left to write to standard output. */
function takeStandardOutput(): (text: string) => Promise<void> {
  const output = moveDescriptor() ?? process.stdout;
  const write = output.write.bind(output);
  process.stdout.write = process.stderr.write.bind(process.stderr);
  process.stderr.on("drain", () => process.stdout.emit("drain"));
  return promisify((text: string, done: (error?: Error | null) => void) => {
    write(text, done);
  });
}

/**
 * Child processes and some loggers write straight to descriptor 1. Node has no `dup2`, but a pipe can be opened again
 * by name, and a file that is opened gets the lowest free descriptor.
 */
function moveDescriptor(): Socket | undefined {
  const fd = fstatSync(1).isFIFO() ? tryOpen("/dev/fd/1") : undefined;
  if (fd === undefined) return undefined;
  closeSync(1);
  if (tryOpen("/dev/fd/2") === undefined) openSync("/dev/null", "a");
  return new Socket({ fd, readable: false });
}

function tryOpen(path: string): number | undefined {
  try {
    return openSync(path, "a");
  } catch {
    return undefined;
  }
}

/** Some versions of `node:readline` also break at U+2028, which JSON leaves unescaped. */
async function* lines(chunks: AsyncIterable<string>): AsyncGenerator<string> {
  let pending = "";
  for await (const chunk of chunks) {
    const [first = "", ...others] = chunk.split("\n");
    pending += first;
    for (const other of others) {
      yield pending;
      pending = other;
    }
  }
  if (pending) yield pending;
}

async function answer(call: Call): Promise<string> {
  const name = call.function;
  const handler = steps.get(name);
  if (!handler) {
    return failure(new StepError(`there is no step named ${name}`, { code: "TOOL_NOT_CONFIGURED", refused: true }));
  }
  const { key = null, correlation_id: correlationId = null, traceparent = null } = call;
  let output: unknown;
  try {
    output = await handler(call.input as never, { key, correlationId, traceparent });
  } catch (thrown) {
    if (thrown instanceof StepError) return failure(thrown);
    const { kind, message, frames } = describe(thrown);
    // The message may quote the input, so it goes to the run and stays out of the worker's log.
    process.stderr.write([`${name} threw ${kind}:`, ...frames, ""].join("\n"));
    return failure(new StepError(`${kind}: ${message}`));
  }
  try {
    return `{"output":${encode(output, "output")}}`;
  } catch (thrown) {
    return failure(new StepError(describe(thrown).message, { code: "OUTPUT_INVALID" }));
  }
}

function describe(thrown: unknown): { kind: string; message: string; frames: string[] } {
  if (!(thrown instanceof Error)) return { kind: typeof thrown, message: inspect(thrown), frames: [] };
  const { message, stack = "" } = thrown;
  const frames = stack.split("\n").filter((line) => line.startsWith("    at ") && !message.includes(line));
  return { kind: thrown.constructor.name, message, frames };
}

function failure({ code, message, retry, refused }: StepError): string {
  return JSON.stringify({ error: { code, message: message.toWellFormed(), retry, refused } });
}
