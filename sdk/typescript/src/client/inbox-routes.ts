import type { Approval, DeadLetter, Decision, LetterCause, LetterResult, Question, WriteInDoubt } from "../types.js";
import { atMostOnce, get, ofWorkflow, repeatable, route } from "./calls.js";
import { FleetRoutes } from "./fleet-routes.js";
import type {
  AnswerOptions,
  DecisionOptions,
  DryRunOptions,
  ReplayOptions,
  VisitorOptions,
  WaitFilter,
  WorkflowFilter,
} from "./options.js";

/** What waits for a person: approvals, questions, writes in doubt and dead letters. */
export abstract class InboxRoutes extends FleetRoutes {
  /** The open approvals, oldest first. */
  approvals(filter: WaitFilter = {}): AsyncGenerator<Approval, void> {
    return this.#waits("approvals", filter);
  }

  /** An approval, with its `decision` once it has one. */
  async approval(id: string): Promise<Approval> {
    return this.transport.json(get(route`/v1/approvals/${id}`));
  }

  /** Approves, as the key's owner. */
  async approve(id: string, answer: AnswerOptions = {}): Promise<Decision> {
    return this.transport.json(repeatable("POST", route`/v1/approvals/${id}/approve`, answer));
  }

  /** Rejects, as the key's owner. */
  async reject(id: string, answer: AnswerOptions = {}): Promise<Decision> {
    return this.transport.json(repeatable("POST", route`/v1/approvals/${id}/reject`, answer));
  }

  /** The open questions, oldest first. */
  questions(filter: WaitFilter = {}): AsyncGenerator<Question, void> {
    return this.#waits("questions", filter);
  }

  /** A question, with its `decision` once it has one. */
  async question(id: string): Promise<Question> {
    return this.transport.json(get(route`/v1/questions/${id}`));
  }

  /** Answers a question, as the key's owner. One to a run's visitor takes that `visitor`. */
  async answer(
    id: string,
    value: unknown,
    options: Omit<AnswerOptions, "data"> & VisitorOptions = {},
  ): Promise<Decision> {
    const { visitor, ...fields } = options;
    const call = repeatable("POST", route`/v1/questions/${id}/answer`, { ...fields, data: value });
    return this.transport.json({ ...call, visitor });
  }

  /** Declines a question, on the terms of `answer`. */
  async decline(id: string, options: DecisionOptions & VisitorOptions = {}): Promise<Decision> {
    const { visitor, ...fields } = options;
    return this.transport.json({ ...repeatable("POST", route`/v1/questions/${id}/decline`, fields), visitor });
  }

  /** The writes whose result is unknown, oldest first. */
  effects(filter: WaitFilter = {}): AsyncGenerator<WriteInDoubt, void> {
    return this.#waits("effects", filter);
  }

  /** A write in doubt, with its `decision` once it has one. */
  async effect(id: string): Promise<WriteInDoubt> {
    return this.transport.json(get(route`/v1/effects/${id}`));
  }

  /** Says that the write was made. `data` is what the tool would have answered. */
  async effectDone(id: string, answer: AnswerOptions = {}): Promise<Decision> {
    return this.transport.json(repeatable("POST", route`/v1/effects/${id}/done`, answer));
  }

  /** Says that the write was not made, and may be sent again. */
  async effectNotDone(id: string, options: DecisionOptions = {}): Promise<Decision> {
    return this.transport.json(repeatable("POST", route`/v1/effects/${id}/not-done`, options));
  }

  /** The open dead letters, oldest first. */
  deadLetters(filter: WorkflowFilter & { code?: string } = {}): AsyncGenerator<DeadLetter, void> {
    return this.transport.pages(get("/v1/dead-letters", { ...ofWorkflow(filter), code: filter.code }), "dead_letters");
  }

  /** A letter, with its run's `input`, or the `headers` and `body` of the message that was refused. */
  async deadLetter(id: string): Promise<DeadLetter> {
    return this.transport.json(get(route`/v1/dead-letters/${id}`));
  }

  /** The open letters, counted by workflow and code, the commonest first. */
  async deadLetterCauses(): Promise<LetterCause[]> {
    return this.transport.field(get("/v1/dead-letter-causes"), "causes");
  }

  /** Goes on from a dead letter's failed step, and returns the new run's id. An unreadable message has none. */
  async replay(id: string, options: ReplayOptions = {}): Promise<string | null> {
    return this.transport.field(repeatable("POST", route`/v1/dead-letters/${id}/replay`, options), "run_id");
  }

  /** Closes a letter without running it. */
  async dropDeadLetter(id: string): Promise<void> {
    return this.transport.perform(atMostOnce("DELETE", route`/v1/dead-letters/${id}`));
  }

  /** Replays or closes up to 500 letters, and gives a result for each. One's refusal does not stop the others. */
  async actOnDeadLetters(
    action: "replay" | "close",
    ids: string[],
    { input, version, dryRun }: ReplayOptions & DryRunOptions = {},
  ): Promise<LetterResult[]> {
    const fields = { action, ids, input, version, dry_run: dryRun };
    return this.transport.field(atMostOnce("POST", "/v1/dead-letter-actions", fields), "results");
  }

  #waits<T>(kind: string, filter: WaitFilter): AsyncGenerator<T, void> {
    const query = { ...ofWorkflow(filter), run_id: filter.runId, search: filter.search, mine: filter.mine };
    return this.transport.pages(get(`/v1/${kind}`, query), kind);
  }
}
