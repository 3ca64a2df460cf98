// Sends requests to one gateway, and sends them again where that is safe.

import { setTimeout as sleep } from "node:timers/promises";

import type { Call } from "./calls.js";
import { QuorateError } from "./error.js";
import { json, nothing, refusal } from "./responses.js";

const RETRIED_STATUSES = [429, 502, 503, 504];
// With these, no connection was made.
const UNSENT_CODES = ["ECONNREFUSED", "ENOTFOUND", "EAI_AGAIN", "UND_ERR_CONNECT_TIMEOUT"];

export class Transport {
  readonly retryForMs: number;
  readonly #url: string;
  readonly #authorization: string | undefined;

  constructor(url: string, apiKey: string, retryForMs: number) {
    if (!/^https?:\/\//i.test(url)) throw new TypeError("a gateway's URL begins with http:// or https://");
    this.#url = url.replace(/\/$/, "");
    this.#authorization = apiKey ? `Bearer ${apiKey}` : undefined;
    this.retryForMs = retryForMs;
  }

  json<T>(call: Call): Promise<T> {
    return this.send(call, json<T>);
  }

  /** For an answer that wraps its one value in an object. */
  async field<T>(call: Call, name: string): Promise<T> {
    return (await this.json<Record<string, unknown>>(call))[name] as T;
  }

  /** For a route that answers with no content. */
  perform(call: Call): Promise<void> {
    return this.send(call, nothing);
  }

  async *pages<T>(call: Call, field: string): AsyncGenerator<T, void> {
    let after: string | undefined;
    do {
      const page = await this.json<Record<string, unknown>>({ ...call, query: { ...call.query, after } });
      yield* page[field] as T[];
      after = (page.next as string | null) ?? undefined;
    } while (after !== undefined);
  }

  /** With `pollUntil`, each try asks the gateway to wait for the time that is left until then. */
  async send<T>(
    call: Call,
    read: (response: Response) => Promise<T>,
    retryForMs = this.retryForMs,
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
      if (!call.isRepeatable && mayHaveActed(error)) throw error;
      if (performance.now() + pauseMs >= deadline) throw error;
      await pause(pauseMs, call.signal);
    }
  }

  #request({ method, path, query, headers, body, visitor }: Call, pollUntil?: number): Request {
    const url = new URL(this.#url + path);
    for (const [name, value] of Object.entries(query ?? {})) {
      for (const item of [value ?? []].flat()) url.searchParams.append(name, String(item));
    }
    if (pollUntil !== undefined) {
      url.searchParams.set("wait", "true");
      url.searchParams.set("timeout", String(Math.max(0, Math.ceil((pollUntil - performance.now()) / 1000))));
    }
    const allHeaders = {
      Authorization: this.#authorization,
      "Content-Type": body === undefined ? undefined : "application/json",
      "Quorate-Visitor": visitor,
      ...headers,
    };
    const given = Object.entries(allHeaders).filter((header): header is [string, string] => header[1] !== undefined);
    return new Request(url, { method, body, headers: given, redirect: "manual" });
  }
}

/** A gateway that is unavailable may have done part of the work, but it checks the rate before it does any. */
function mayHaveActed(error: QuorateError): boolean {
  if (error.code === "RATE_LIMITED") return false;
  const ofFetch = error.cause as { cause?: { code?: string } } | undefined;
  return !UNSENT_CODES.includes(ofFetch?.cause?.code ?? "");
}

/** Fetch reports every failure of the network as a `TypeError`. */
export function isBroken(error: unknown): boolean {
  return error instanceof TypeError;
}

export function backoffMs(tries: number): number {
  return Math.min(100 * 2 ** tries, 2000) * (0.5 + Math.random() / 2);
}

/** Rejects with the signal's own reason, as fetch does. */
export async function pause(ms: number, signal?: AbortSignal): Promise<void> {
  await sleep(ms, undefined, { signal }).catch(() => signal?.throwIfAborted());
}
