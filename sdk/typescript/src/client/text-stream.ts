// A run's text, made whole from the events of one connection after another.

import type { EventSourceMessage } from "eventsource-parser/stream";

import type { Item, Outcome, TextEvent } from "../types.js";
import { QuorateError } from "./error.js";

const TEXT_EVENTS = ["reset", "delta", "end"];
const ITEM_EVENTS = ["question", "answer", "tool_call"];

/** A run's text while it is written. It yields each `TextEvent`, and stops once the run has ended. */
export class TextStream implements AsyncIterable<TextEvent> {
  readonly runId: string;
  /** Each step's text as of the last event. */
  readonly texts = new Map<string, string>();
  /** It is there once the stream has stopped. */
  outcome: Outcome | undefined;
  readonly #received: AsyncGenerator<EventSourceMessage, void>;
  readonly #events = this.#applyChanges();
  readonly #textEvents = this.#onlyText();

  constructor(runId: string, received: AsyncGenerator<EventSourceMessage, void>) {
    this.runId = runId;
    this.#received = received;
  }

  [Symbol.asyncIterator](): AsyncGenerator<TextEvent, void> {
    return this.#textEvents;
  }

  /** The same events and, among them, each question to the caller, each answer and each call to a tool. */
  events(): AsyncGenerator<TextEvent | Item, void> {
    return this.#events;
  }

  /** Closes a stream that no loop reads. Leaving a loop closes it too, and a `signal` ends one that waits. */
  async close(): Promise<void> {
    await this.#events.return();
    await this.#received.return();
  }

  async *#onlyText(): AsyncGenerator<TextEvent, void> {
    for await (const event of this.#events) if ("step" in event) yield event;
  }

  async *#applyChanges(): AsyncGenerator<TextEvent | Item, void> {
    try {
      for await (const event of this.#changes()) {
        if (event.type === "reset") this.texts.set(event.step, "");
        if (event.type === "delta") this.texts.set(event.step, (this.texts.get(event.step) ?? "") + event.text);
        yield event;
      }
    } catch (error) {
      if (error instanceof QuorateError) error.runId = this.runId;
      throw error;
    }
  }

  /** A new connection repeats the items, and the steps that have ended. */
  async *#changes(): AsyncGenerator<TextEvent | Item, void> {
    const latest = new Map<string, TextEvent>();
    const seenItems = new Set<string>();
    for await (const { event: name = "", data } of this.#received) {
      if (name === "outcome") {
        yield* cancellations(latest.values());
        this.outcome = JSON.parse(data) as Outcome;
        return;
      }
      if (ITEM_EVENTS.includes(name)) {
        const item = JSON.parse(data) as Extract<Item, { id: string }>;
        if (!seenItems.has(`${name} ${item.id}`)) yield item;
        seenItems.add(`${name} ${item.id}`);
      }
      if (!TEXT_EVENTS.includes(name)) continue;
      const event = JSON.parse(data) as TextEvent;
      if (latest.get(event.step)?.type === "end") continue;
      latest.set(event.step, event);
      yield event;
    }
  }
}

/** Reads as far as the event that names the run. */
export async function openTextStream(received: AsyncGenerator<EventSourceMessage, void>): Promise<TextStream> {
  for (;;) {
    const { value } = await received.next();
    if (value?.event !== "run") continue;
    const run = JSON.parse(value.data) as { run_id: string };
    return new TextStream(run.run_id, received);
  }
}

/** A step that was cut off between two connections is unknown to the second, which therefore never ends it. */
function* cancellations(latest: Iterable<TextEvent>): Generator<TextEvent, void> {
  for (const { type, step, attempt } of latest) {
    if (type === "end") continue;
    yield { type: "reset", step, attempt };
    yield { type: "end", step, attempt, status: "cancelled" };
  }
}
