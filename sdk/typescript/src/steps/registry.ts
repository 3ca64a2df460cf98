// The steps that this process serves.

import { encode } from "../json.js";

/** One call that a role's function has made to a model. */
export interface ReportedUsage {
  inputTokens: number;
  outputTokens: number;
  /** Without it, the cost is worked out from the prices of `model`. */
  cost?: number;
  /** The name of a model in `quorate.toml`. */
  model?: string;
}

/** What a function gets besides its input. */
export interface StepContext {
  /** The idempotency key, if the tool is `idempotent`. */
  key: string | null;
  /** The run's correlation id. */
  correlationId: string | null;
  /** The W3C trace context. */
  traceparent: string | null;
  /** It is aborted when a call that shares its process is given up. Any other call's process is killed instead. */
  signal: AbortSignal;
  /** Counts a call to a model in the outcome, in budgets and in caps. It throws in a tool's function. */
  reportUsage: (usage: ReportedUsage) => void;
  /** Adds to the step's text, if its role has `stream: true`. It does nothing in a tool's function. */
  streamText: (text: string) => void;
}

/** What a model is told of a function whose tool has no `input_schema`. */
export interface StepOptions {
  description?: string;
  /** A JSON Schema. */
  inputSchema?: object;
}

type Handler<Input> = (input: Input, context: StepContext) => unknown;

interface Invokable<Input> {
  invoke(input: Input, config?: { signal: AbortSignal }): unknown;
}

interface Step {
  handler: Handler<never>;
  isConcurrent: boolean;
  description: { description?: string; input_schema?: object } | undefined;
}

const steps = new Map<string, Step>();

/**
 * Registers a function, or anything with `invoke`, for `serve`.
 *
 * It is called with the step's input, and a function also gets a `StepContext`. Calls to an `async` function, or to
 * `invoke`, may share one process.
 */
export function step<Input>(
  name: string,
  target: Handler<Input> | { invoke(input: Input): unknown },
  options: StepOptions = {},
): void {
  if (typeof name !== "string" || !name) throw new TypeError("a step needs a name: step(name, target)");
  if (steps.has(name)) throw new Error(`there is already a step named ${name}`);
  const description = descriptionOf(name, options);
  if (typeof target === "function") {
    steps.set(name, { handler: target, isConcurrent: isAsync(target), description });
  } else if (typeof target.invoke === "function") {
    steps.set(name, { handler: invoking(target), isConcurrent: true, description });
  } else {
    throw new TypeError(`a step is a function or has \`invoke\`, unlike ${name}`);
  }
}

export function handlerOf(name: string): Handler<never> | undefined {
  return steps.get(name)?.handler;
}

/** The first line that the worker reads. */
export function greeting(): string {
  const all = [...steps];
  const concurrent = all.filter(([, step]) => step.isConcurrent).map(([name]) => name);
  const descriptions = Object.fromEntries(all.map(([name, step]) => [name, step.description]));
  return encode({ protocol: 1, functions: [...steps.keys()], concurrent, descriptions }, "greeting");
}

/** Unlike `util.types.isAsyncFunction`, this also knows a method that was bound. */
function isAsync(target: unknown): boolean {
  return Object.prototype.toString.call(target) === "[object AsyncFunction]";
}

/** Only of LangChain's objects is it known what a second argument means. */
function invoking<Input>(target: Invokable<Input>): Handler<Input> {
  if ("lc_runnable" in target) return (input, { signal }) => target.invoke(input, { signal });
  return (input) => target.invoke(input);
}

/** A worker would not recognise a greeting with other types, and would wait for another. */
function descriptionOf(name: string, options: { description?: unknown; inputSchema?: unknown }): Step["description"] {
  const { description, inputSchema: schema } = options;
  if (description === undefined && schema === undefined) return undefined;
  if (description !== undefined && typeof description !== "string") {
    throw new TypeError(`the description of ${name} is not a string`);
  }
  if (schema !== undefined && !isPlainObject(schema)) {
    throw new TypeError(`the inputSchema of ${name} must be a JSON Schema, as a plain object`);
  }
  return { description, input_schema: schema };
}

function isPlainObject(value: unknown): value is object {
  if (typeof value !== "object" || value === null) return false;
  const prototype: unknown = Object.getPrototypeOf(value);
  return prototype === Object.prototype || prototype === null;
}
