// Waits for a run with one long poll after another.

import type { Outcome, QuestionItem } from "../types.js";
import type { Call } from "./calls.js";
import { QuorateError } from "./error.js";
import type { WaitOptions } from "./options.js";
import { json } from "./responses.js";
import type { Transport } from "./transport.js";

// Proxies commonly drop a request that has been silent for 30 seconds.
export const POLL_MS = 25_000;

/** What a message led to: its turn's outcome, or else a question, which the next message answers. */
export type Reply =
  | { run_id: string; outcome: Outcome; question: null }
  | { run_id: string; outcome: null; question: QuestionItem };

export function deadlineOf({ timeoutMs = Infinity }: WaitOptions): number {
  return performance.now() + timeoutMs;
}

export async function awaitReply(transport: Transport, call: Call, deadline: number, runId?: string): Promise<Reply> {
  const read = async (response: Response) => ({
    ended: response.status === 200,
    body: await json<{ run_id: string; question?: QuestionItem }>(response),
  });
  // The first poll is short. Its answer shows that the address is right, and then any outage is waited out.
  for (let pollMs = 1000, retryForMs = transport.retryForMs; ; pollMs = POLL_MS, retryForMs = Infinity) {
    const now = performance.now();
    const pollUntil = Math.min(now + pollMs, deadline);
    try {
      const { ended, body } = await transport.send(call, read, Math.min(retryForMs, deadline - now), pollUntil);
      runId = body.run_id;
      if (ended) return { run_id: runId, outcome: body as Outcome, question: null };
      if (body.question) return { run_id: runId, outcome: null, question: body.question };
    } catch (error) {
      if (error instanceof QuorateError) error.runId = runId;
      throw error;
    }
    if (performance.now() >= deadline) {
      throw new QuorateError("WAIT_TIMEOUT", `run ${runId} has not ended yet`, { runId });
    }
  }
}
