import type { Outcome, OutcomeEvent, State } from "../types.js";
import { get, ofWorkflow, repeatable, route, trigger } from "./calls.js";
import { QuorateError } from "./error.js";
import { type AgUiEvent, agUiEvents, listen, outcomeEvents, type RunEvent, runEvents } from "./events.js";
import type {
  AgUiInput,
  ClientOptions,
  DryRunOptions,
  OutcomeFilter,
  ReplayOptions,
  RunOptions,
  StartOptions,
  StreamOptions,
  VersionOptions,
  VisitorOptions,
  WaitOptions,
} from "./options.js";
import { RecordRoutes } from "./record-routes.js";
import { openTextStream, type TextStream } from "./text-stream.js";
import { Transport } from "./transport.js";
import { awaitReply, deadlineOf, type Reply } from "./waiting.js";

// What a late answer meets.
const CLOSED_CODES = ["ALREADY_DECIDED", "EXPIRED", "NO_LONGER_WAITING"];

/** A gateway's client. It starts and follows runs, and inherits the other routes, which have a class for each subject. */
export class Client extends RecordRoutes {
  constructor(options: ClientOptions = {}) {
    const url = options.url || process.env.QUORATE_URL || "http://127.0.0.1:8080";
    const apiKey = (options.apiKey ?? process.env.QUORATE_API_KEY ?? "").trim();
    super(new Transport(url, apiKey, options.retryForMs ?? 30_000));
  }

  /** Starts a run, and returns its id. */
  async start(workflowId: string, input?: unknown, options: StartOptions = {}): Promise<string> {
    return this.transport.field(trigger(workflowId, input, options), "run_id");
  }

  /** Waits until a run has ended, however it does. */
  async wait(runId: string, options: WaitOptions = {}): Promise<Outcome> {
    const call = { ...get(route`/v1/runs/${runId}/outcome`), signal: options.signal };
    return (await awaitReply(this.transport, call, deadlineOf(options), runId)).outcome as Outcome;
  }

  /** Does `start` and `wait` in one, and needs only the scope `trigger`. */
  async run(workflowId: string, input?: unknown, options: RunOptions = {}): Promise<Outcome> {
    const { onQuestion, visitor, signal } = options;
    const call = { ...trigger(workflowId, input, options), signal };
    const deadline = deadlineOf(options);
    let reply = await awaitReply(this.transport, call, deadline);
    while (reply.question) {
      const { run_id: runId, question } = reply;
      if (!onQuestion) {
        throw new QuorateError("QUESTION_OPEN", `run ${runId} asks its caller a question`, { runId, question });
      }
      const value = await onQuestion(question);
      try {
        await this.answer(question.id, value, { visitor });
      } catch (error) {
        if (!(error instanceof QuorateError)) throw error;
        if (!CLOSED_CODES.includes(error.code)) throw Object.assign(error, { runId, question });
      }
      reply = await awaitReply(this.transport, call, deadline, runId);
    }
    return reply.outcome;
  }

  /** Sends a conversation's next message, and waits until its turn ends or asks. `input` has any other fields. */
  async say(
    workflowId: string,
    conversationId: string,
    message: string,
    options: StartOptions & WaitOptions & { input?: object } = {},
  ): Promise<Reply> {
    const fields = { ...options.input, conversation_id: conversationId, message };
    const call = { ...trigger(workflowId, fields, options), signal: options.signal };
    return awaitReply(this.transport, call, deadlineOf(options));
  }

  /** The text of a run's streaming steps, from its start until the run has ended. */
  async stream(runId: string, { visitor, signal }: VisitorOptions & StreamOptions = {}): Promise<TextStream> {
    const call = { ...get(route`/v1/runs/${runId}/stream`), visitor, signal };
    return openTextStream(listen(this.transport, () => call));
  }

  /** Does `start` and `stream` in one. A token, or a key without the scope `read`, gets only `public` steps. */
  async startStream(
    workflowId: string,
    input?: unknown,
    options: StartOptions & StreamOptions = {},
  ): Promise<TextStream> {
    const start = trigger(workflowId, input, options);
    const call = { ...start, query: { ...start.query, stream: true }, signal: options.signal };
    return openTextStream(listen(this.transport, () => call));
  }

  /** Starts or resumes a run over AG-UI. The last event is `RUN_FINISHED` or `RUN_ERROR`. */
  agUi(
    workflowId: string,
    input: AgUiInput,
    { version, visitor, signal }: VersionOptions & VisitorOptions & StreamOptions = {},
  ): AsyncGenerator<AgUiEvent, void> {
    const call = repeatable("POST", route`/v1/workflows/${workflowId}/ag-ui`, input);
    return agUiEvents(this.transport, { ...call, query: { version }, visitor, signal });
  }

  /** Each entry of a run's timeline once, from its start, and then its outcome. */
  events(runId: string, { signal }: StreamOptions = {}): AsyncGenerator<RunEvent, void> {
    return runEvents(this.transport, { ...get(route`/v1/runs/${runId}/events`), signal });
  }

  /** Outcomes without end, from this call or from `since`. One may come twice, under one `outcome_id`. */
  outcomes(filter: OutcomeFilter = {}): AsyncGenerator<OutcomeEvent, never> {
    const { status, source, correlationId, since, signal } = filter;
    const call = get("/v1/events", { ...ofWorkflow(filter), status, source, correlation_id: correlationId });
    // The gateway's own "now" would move with each connection that is made before the first event.
    return outcomeEvents(this.transport, { ...call, signal }, since ?? new Date().toISOString());
  }

  /** Ends a run. It returns `cancelled`, or `open` while its writes are undone, or how it had ended before. */
  async cancel(runId: string, options: { reason?: string } = {}): Promise<State> {
    return this.transport.field(repeatable("POST", route`/v1/runs/${runId}/cancel`, options), "status");
  }

  /** Redoes a step of an ended run, and what follows it, and returns the new run's id. */
  async rerun(runId: string, from: string, options: ReplayOptions & DryRunOptions = {}): Promise<string> {
    const fields = { from, input: options.input, version: options.version, dry_run: options.dryRun };
    return this.transport.field(repeatable("POST", route`/v1/runs/${runId}/rerun`, fields), "run_id");
  }
}
