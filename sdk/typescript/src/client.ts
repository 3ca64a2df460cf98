// The gateway's HTTP API.

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

import { type EventSourceMessage, EventSourceParserStream } from "eventsource-parser/stream";

import { encode } from "./json.js";
import type {
  Approval,
  Contract,
  DeadLetter,
  Decision,
  Deployment,
  Fault,
  ModelCall,
  Outcome,
  OutcomeEvent,
  Run,
  RunSummary,
  State,
  Status,
  TextEvent,
} from "./types.js";

// Proxies commonly drop a request that has been silent for 30 seconds.
const POLL_MS = 25_000;
const RETRIED_STATUSES = [429, 502, 503, 504];

type Query = Record<string, string | boolean | undefined>;

interface Call {
  method: "GET" | "POST";
  path: string;
  query?: Query;
  headers?: Record<string, string>;
  body?: string;
  signal?: AbortSignal | undefined;
}

interface StartOptions {
  /** One key makes one run. By default, a random one. */
  key?: string;
  /** Whose memory the run has: `qv_` and 64 hex digits that nobody else can guess. */
  visitor?: string;
  /** A version, a range or an alias. */
  version?: string;
  correlationId?: string;
}

interface WaitOptions {
  /** After so long, rounded up to seconds, the run goes on without the caller. */
  timeoutMs?: number;
  signal?: AbortSignal;
}

interface StreamOptions {
  /** It ends the stream, and the run goes on. */
  signal?: AbortSignal;
}

interface Answer {
  reason?: string;
  /** The answer counts only if this is what the approval is about. */
  digest?: string;
  /** Who decides, on a gateway that has no keys. */
  by?: string;
  /** For a step that asks a question. */
  data?: unknown;
}

/** A request that was refused or not answered. A run that fails is not an error, but an `Outcome`. */
export class QuorateError extends Error {
  override readonly name = "QuorateError";
  /** The API's code, or else `GATEWAY_UNREACHABLE`, `UNEXPECTED_RESPONSE` or `WAIT_TIMEOUT`. */
  readonly code: string;
  /** The HTTP status. */
  readonly status: number | undefined;
  /** What is wrong with a contract. */
  readonly faults: Fault[];
  /** The run that a wait or a stream left. */
  runId: string | undefined;

  constructor(
    code: string,
    message: string,
    options: { status?: number; faults?: Fault[]; runId?: string; cause?: unknown } = {},
  ) {
    super(message, options);
    this.code = code;
    this.status = options.status;
    this.faults = options.faults ?? [];
    this.runId = options.runId;
  }
}

/** A run's text while it is written. It yields each `TextEvent`, and stops once the run has ended. */
export class TextStream implements AsyncIterable<TextEvent> {
  readonly runId: string;
  /** Each step's text as of the last event. */
  readonly texts = new Map<string, string>();
  /** It is there once the stream has stopped. */
  outcome: Outcome | undefined;
  readonly #received: AsyncGenerator<EventSourceMessage, void>;
  readonly #events = this.#applyChanges();

  constructor(runId: string, received: AsyncGenerator<EventSourceMessage, void>) {
    this.runId = runId;
    this.#received = received;
  }

  [Symbol.asyncIterator](): AsyncGenerator<TextEvent, void> {
    return this.#events;
  }

  /** Closes a stream that no loop reads. Leaving a loop closes it too, and a `signal` ends one that waits. */
  async close(): Promise<void> {
    await this.#events.return();
    await this.#received.return();
  }

  async *#applyChanges(): AsyncGenerator<TextEvent, void> {
    try {
      for await (const event of this.#changes()) {
        const held = this.texts.get(event.step) ?? "";
        if (event.type === "reset") this.texts.set(event.step, "");
        if (event.type === "delta") this.texts.set(event.step, held + event.text);
        yield event;
      }
    } catch (error) {
      if (error instanceof QuorateError) error.runId = this.runId;
      throw error;
    }
  }

  async *#changes(): AsyncGenerator<TextEvent, void> {
    const latest = new Map<string, TextEvent>();
    for await (const { event: name = "", data } of this.#received) {
      if (name === "outcome") {
        yield* cancellations(latest.values());
        this.outcome = JSON.parse(data) as Outcome;
        return;
      }
      if (!["reset", "delta", "end"].includes(name)) continue;
      const event = JSON.parse(data) as TextEvent;
      // A new connection repeats the steps that have ended.
      if (latest.get(event.step)?.type === "end") continue;
      latest.set(event.step, event);
      yield event;
    }
  }
}

/** A gateway's client. */
export class Client {
  readonly #url: string;
  readonly #headers: Record<string, string>;
  readonly #retryForMs: number;

  /**
   * `url` and `apiKey` default to `QUORATE_URL` and `QUORATE_API_KEY`. A request that finds the gateway away or busy is
   * sent again for `retryForMs`, by default 30 seconds.
   */
  constructor(options: { url?: string; apiKey?: string; retryForMs?: number } = {}) {
    const url = options.url || process.env.QUORATE_URL || "http://127.0.0.1:8080";
    if (!/^https?:\/\//i.test(url)) throw new TypeError("a gateway's URL begins with http:// or https://");
    const apiKey = (options.apiKey ?? process.env.QUORATE_API_KEY ?? "").trim();
    this.#url = url.replace(/\/$/, "");
    this.#headers = apiKey ? { Authorization: `Bearer ${apiKey}` } : {};
    this.#retryForMs = options.retryForMs ?? 30_000;
  }

  /** Deploys a contract, given as data or as YAML. The gateway checks it, and its error lists the faults. */
  async deploy(contract: Contract | string, options: { draft?: boolean; alias?: string } = {}): Promise<Deployment> {
    const content =
      typeof contract === "string"
        ? { body: contract, headers: { "Content-Type": "application/yaml" } }
        : { body: encode(contract, "contract") };
    const query = { draft: options.draft, alias: options.alias };
    return this.#json({ method: "POST", path: "/v1/workflows", query, ...content });
  }

  /** Starts a run, and returns its id. */
  async start(workflowId: string, input?: unknown, options: StartOptions = {}): Promise<string> {
    return (await this.#json<{ run_id: string }>(trigger(workflowId, input, options))).run_id;
  }

  /** Waits until a run has ended, however it does. */
  async wait(runId: string, options: WaitOptions = {}): Promise<Outcome> {
    return this.#await({ method: "GET", path: `/v1/runs/${segment(runId)}/outcome` }, options, runId);
  }

  /** Does `start` and `wait` in one, and needs only the scope `trigger`. */
  async run(workflowId: string, input?: unknown, options: StartOptions & WaitOptions = {}): Promise<Outcome> {
    return this.#await(trigger(workflowId, input, options), options);
  }

  /** The text of a run's streaming steps, from its start until the run has ended. */
  async stream(runId: string, { signal }: StreamOptions = {}): Promise<TextStream> {
    return this.#stream({ method: "GET", path: `/v1/runs/${segment(runId)}/stream`, signal });
  }

  /** Does `start` and `stream` in one. A token, or a key without the scope `read`, gets only `public` steps. */
  async startStream(
    workflowId: string,
    input?: unknown,
    options: StartOptions & StreamOptions = {},
  ): Promise<TextStream> {
    const call = trigger(workflowId, input, options);
    return this.#stream({ ...call, query: { ...call.query, stream: true }, signal: options.signal });
  }

  /** A run's timeline, and its outcome or what it waits for. */
  async get(runId: string): Promise<Run> {
    return this.#json({ method: "GET", path: `/v1/runs/${segment(runId)}`, query: { format: "quorate" } });
  }

  /** A run's calls to models, oldest first. There are none if its contract keeps no transcripts. */
  transcript(runId: string, filter: { step?: string } = {}): AsyncGenerator<ModelCall, void> {
    return this.#pages(`/v1/runs/${segment(runId)}/transcript`, "calls", { step: filter.step });
  }

  /** The runs that match, newest first. `since` and `until` are a time, a date, or how long ago, such as `2h`. */
  runs(
    filter: {
      workflowId?: string;
      status?: State;
      version?: string;
      correlationId?: string;
      since?: string;
      until?: string;
    } = {},
  ): AsyncGenerator<RunSummary, void> {
    const { workflowId, status, version, correlationId, since, until } = filter;
    const query = { workflow_id: workflowId, status, version, correlation_id: correlationId, since, until };
    return this.#pages("/v1/runs", "runs", query);
  }

  /** Ends a run. It returns `cancelled`, or `open` while its writes are undone, or how it had ended before. */
  async cancel(runId: string, options: { reason?: string } = {}): Promise<State> {
    return (await this.#post<{ status: State }>(`/v1/runs/${segment(runId)}/cancel`, options)).status;
  }

  /** Outcomes without end, from this call or from `since`. One may come twice, under one `outcome_id`. */
  outcomes(
    filter: {
      workflowId?: string;
      status?: Status;
      source?: "agent" | "workflow";
      correlationId?: string;
      since?: string;
      signal?: AbortSignal;
    } = {},
  ): AsyncGenerator<OutcomeEvent, never> {
    const { workflowId, status, source, correlationId, since, signal } = filter;
    const query = { workflow_id: workflowId, status, source, correlation_id: correlationId };
    // The gateway's own "now" would move with each connection that is made before the first event.
    return this.#follow({ method: "GET", path: "/v1/events", query, signal }, since ?? new Date().toISOString());
  }

  /** The open approvals, oldest first. */
  approvals(filter: { workflowId?: string; runId?: string } = {}): AsyncGenerator<Approval, void> {
    return this.#pages("/v1/approvals", "approvals", { workflow_id: filter.workflowId, run_id: filter.runId });
  }

  /** Approves, as the key's owner. */
  async approve(id: string, answer: Answer = {}): Promise<Decision> {
    return this.#post(`/v1/approvals/${segment(id)}/approve`, answer);
  }

  /** Rejects, as the key's owner. */
  async reject(id: string, answer: Answer = {}): Promise<Decision> {
    return this.#post(`/v1/approvals/${segment(id)}/reject`, answer);
  }

  /** The open dead letters, oldest first. */
  deadLetters(filter: { workflowId?: string; code?: string } = {}): AsyncGenerator<DeadLetter, void> {
    return this.#pages("/v1/dead-letters", "dead_letters", { workflow_id: filter.workflowId, code: filter.code });
  }

  /** Goes on from a dead letter's failed step, and returns the new run's id. An unreadable message has none. */
  async replay(id: string, options: { input?: unknown; version?: string } = {}): Promise<string | null> {
    return (await this.#post<{ run_id: string | null }>(`/v1/dead-letters/${segment(id)}/replay`, options)).run_id;
  }

  #json<T>(call: Call): Promise<T> {
    return this.#send(call, json<T>, this.#retryForMs);
  }

  #post<T>(path: string, fields: object): Promise<T> {
    return this.#json({ method: "POST", path, body: encode(fields, "request") });
  }

  async *#pages<T>(path: string, field: string, query: Query): AsyncGenerator<T, void> {
    let after: string | undefined;
    do {
      const page = await this.#json<Record<string, unknown>>({ method: "GET", path, query: { ...query, after } });
      yield* page[field] as T[];
      after = (page.next as string | null) ?? undefined;
    } while (after !== undefined);
  }

  async #await(call: Call, { timeoutMs = Infinity, signal }: WaitOptions, runId?: string): Promise<Outcome> {
    const deadline = performance.now() + timeoutMs;
    const read = async (response: Response) => ({
      ended: response.status === 200,
      body: await json<Outcome>(response),
    });
    // The first poll is short. Its answer shows that the address is right, and then any outage is waited out.
    for (let pollMs = 1000, retryForMs = this.#retryForMs; ; pollMs = POLL_MS, retryForMs = Infinity) {
      const now = performance.now();
      const pollUntil = Math.min(now + pollMs, deadline);
      try {
        const reply = await this.#send({ ...call, signal }, read, Math.min(retryForMs, deadline - now), pollUntil);
        if (reply.ended) return reply.body;
        runId = reply.body.run_id;
      } catch (error) {
        if (error instanceof QuorateError) error.runId = runId;
        throw error;
      }
      if (performance.now() >= deadline) {
        throw new QuorateError("WAIT_TIMEOUT", `run ${runId} has not ended yet`, { runId });
      }
    }
  }

  async *#follow(call: Call, since: string): AsyncGenerator<OutcomeEvent, never> {
    let lastId: string | undefined;
    for (let retryForMs = this.#retryForMs; ; retryForMs = Infinity) {
      const position = lastId ? { headers: { "Last-Event-ID": lastId } } : { query: { ...call.query, since } };
      const events = await this.#send({ ...call, ...position }, eventStream, retryForMs);
      try {
        for await (const event of events) {
          lastId = event.id ?? lastId;
          if (event.event === "outcome") yield JSON.parse(event.data) as OutcomeEvent;
        }
      } catch (error) {
        if (!isBroken(error)) throw error;
      }
      await pause(backoffMs(1), call.signal);
    }
  }

  async #stream(call: Call): Promise<TextStream> {
    const received = this.#listen(call);
    for (;;) {
      const { value } = await received.next();
      if (value?.event !== "run") continue;
      const run = JSON.parse(value.data) as { run_id: string };
      return new TextStream(run.run_id, received);
    }
  }

  /** Sends the same request again whenever its events end, until the caller leaves this. */
  async *#listen(call: Call): AsyncGenerator<EventSourceMessage, void> {
    for (let tries = 0, retryForMs = this.#retryForMs; ; tries++, retryForMs = Infinity) {
      const events = await this.#send(call, eventStream, retryForMs);
      try {
        yield* events;
      } catch (error) {
        if (!isBroken(error)) throw error;
      }
      await pause(backoffMs(tries), call.signal);
    }
  }

  /** Every request of this client is safe to repeat, so any that got no final answer is sent again. */
  async #send<T>(
    call: Call,
    read: (response: Response) => Promise<T>,
    retryForMs: number,
    pollUntil?: number,
  ): Promise<T> {
    const deadline = performance.now() + retryForMs;
    for (let tries = 0; ; tries++) {
      const request = this.#request(call, pollUntil);
      let pauseMs = backoffMs(tries);
      let error: QuorateError;
      try {
        const response = await fetch(request, { signal: call.signal });
        if (response.ok) return await read(response);
        error = await refusal(response);
        if (!RETRIED_STATUSES.includes(response.status)) throw error;
        pauseMs += 1000 * (Number(response.headers.get("Retry-After")) || 0);
      } catch (cause) {
        if (!isBroken(cause)) throw cause;
        error = new QuorateError("GATEWAY_UNREACHABLE", `no answer from ${new URL(request.url).host}`, { cause });
      }
      if (performance.now() + pauseMs >= deadline) throw error;
      await pause(pauseMs, call.signal);
    }
  }

  #request({ method, path, query, headers, body }: Call, pollUntil?: number): Request {
    const url = new URL(this.#url + path);
    for (const [name, value] of Object.entries(query ?? {})) {
      if (value !== undefined) url.searchParams.set(name, String(value));
    }
    if (pollUntil !== undefined) {
      url.searchParams.set("wait", "true");
      url.searchParams.set("timeout", String(Math.max(0, Math.ceil((pollUntil - performance.now()) / 1000))));
    }
    const type = body === undefined ? undefined : { "Content-Type": "application/json" };
    return new Request(url, { method, body, headers: { ...this.#headers, ...type, ...headers }, redirect: "manual" });
  }
}

function trigger(workflowId: string, input: unknown, options: StartOptions): Call {
  return {
    method: "POST",
    path: `/v1/workflows/${segment(workflowId)}/runs`,
    query: { version: options.version, correlation_id: options.correlationId },
    headers: {
      // Fetch sends each character of a header as one byte.
      "Idempotency-Key": Buffer.from(options.key ?? randomUUID()).toString("latin1"),
      ...(options.visitor === undefined ? undefined : { "Quorate-Visitor": options.visitor }),
    },
    body: encode(input ?? {}, "input"),
  };
}

/** A step that was cut off between two connections is unknown to the second, which therefore never ends it. */
function* cancellations(latest: Iterable<TextEvent>): Generator<TextEvent, void> {
  for (const { type, step, attempt } of latest) {
    if (type === "end") continue;
    yield { type: "reset", step, attempt };
    yield { type: "end", step, attempt, status: "cancelled" };
  }
}

function segment(id: string): string {
  // These would lead to another route, however they were encoded.
  if (["", ".", ".."].includes(id)) throw new TypeError(`"${id}" is not an id`);
  return encodeURIComponent(id);
}

/** Fetch reports every failure of the network as a `TypeError`. */
function isBroken(error: unknown): boolean {
  return error instanceof TypeError;
}

function backoffMs(tries: number): number {
  return Math.min(100 * 2 ** tries, 2000) * (0.5 + Math.random() / 2);
}

/** Rejects with the signal's own reason, as fetch does. */
async function pause(ms: number, signal?: AbortSignal): Promise<void> {
  await sleep(ms, undefined, { signal }).catch(() => signal?.throwIfAborted());
}

async function json<T>(response: Response): Promise<T> {
  const text = await response.text();
  try {
    return JSON.parse(text) as T;
  } catch {
    throw unexpected(response);
  }
}

async function eventStream(response: Response) {
  if (!response.body || !response.headers.get("Content-Type")?.startsWith("text/event-stream")) {
    await response.body?.cancel();
    throw unexpected(response);
  }
  return response.body.pipeThrough(new TextDecoderStream()).pipeThrough(new EventSourceParserStream());
}

async function refusal(response: Response): Promise<QuorateError> {
  type Body = { error?: { code?: string; message: string } | null; faults?: Fault[] } | null;
  const body = await json<Body>(response).catch(() => null);
  if (!body?.error?.code) return unexpected(response);
  return new QuorateError(body.error.code, body.error.message, { status: response.status, faults: body.faults });
}

function unexpected({ url, status }: Response): QuorateError {
  const message = `the answer from ${new URL(url).host}, with status ${status}, is not a gateway's`;
  return new QuorateError("UNEXPECTED_RESPONSE", message, { status });
}
