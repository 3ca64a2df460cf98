// Server-sent events, across connections that break.

import type { EventSourceMessage } from "eventsource-parser/stream";

import type { Happening, Outcome, OutcomeEvent } from "../types.js";
import type { Call } from "./calls.js";
import { QuorateError } from "./error.js";
import { eventStream } from "./responses.js";
import { backoffMs, isBroken, pause, type Transport } from "./transport.js";

/** An entry of a run's timeline or, last of all, its outcome. */
export type RunEvent = { type: "timeline"; happening: Happening } | { type: "outcome"; outcome: Outcome };

/** An event of the AG-UI protocol, which defines its other fields. */
export interface AgUiEvent {
  type: string;
  [field: string]: unknown;
}

/** Connects again whenever the events end, until the caller leaves this. `callAfter` gets the last event's id. */
export async function* listen(
  transport: Transport,
  callAfter: (lastId: string | undefined) => Call,
): AsyncGenerator<EventSourceMessage, never> {
  let lastId: string | undefined;
  for (let tries = 0, retryForMs = transport.retryForMs; ; tries++, retryForMs = Infinity) {
    const call = callAfter(lastId);
    const events = await transport.send(call, eventStream, retryForMs);
    try {
      for await (const event of events) {
        if (event.id !== undefined) tries = 0;
        lastId = event.id ?? lastId;
        yield event;
      }
    } catch (error) {
      if (!isBroken(error)) throw error;
    }
    await pause(backoffMs(tries), call.signal);
  }
}

export async function* outcomeEvents(
  transport: Transport,
  call: Call,
  since: string,
): AsyncGenerator<OutcomeEvent, never> {
  const first = { ...call, query: { ...call.query, since } };
  for await (const { event, data } of listen(transport, (lastId) => (lastId ? after(lastId, call) : first))) {
    if (event === "outcome") yield JSON.parse(data) as OutcomeEvent;
  }
  throw new Error("events that have no end have ended");
}

export async function* runEvents(transport: Transport, call: Call): AsyncGenerator<RunEvent, void> {
  for await (const { event, data } of listen(transport, (lastId) => after(lastId, call))) {
    if (event === "timeline") yield { type: "timeline", happening: JSON.parse(data) as Happening };
    if (event !== "outcome") continue;
    yield { type: "outcome", outcome: JSON.parse(data) as Outcome };
    return;
  }
}

/** These have no ids, so a second connection would repeat them. Whether to make one is left to the caller. */
export async function* agUiEvents(transport: Transport, call: Call): AsyncGenerator<AgUiEvent, void> {
  const events = await transport.send(call, eventStream);
  let cause: unknown;
  try {
    for await (const { data } of events) {
      const event = JSON.parse(data) as AgUiEvent;
      yield event;
      if (event.type === "RUN_FINISHED" || event.type === "RUN_ERROR") return;
    }
  } catch (error) {
    if (!isBroken(error)) throw error;
    cause = error;
  }
  throw new QuorateError("GATEWAY_UNREACHABLE", "the events broke off; ask again with the same runId", { cause });
}

function after(lastId: string | undefined, call: Call): Call {
  return { ...call, headers: { ...call.headers, "Last-Event-ID": lastId } };
}
