// Reading a response, which may not be a gateway's.

import { EventSourceParserStream } from "eventsource-parser/stream";

import type { Fault } from "../types.js";
import { QuorateError } from "./error.js";

export async function json<T>(response: Response): Promise<T> {
  const text = await response.text();
  try {
    return JSON.parse(text) as T;
  } catch {
    throw unexpected(response);
  }
}

export async function csv(response: Response): Promise<string> {
  const text = await response.text();
  if (!response.headers.get("Content-Type")?.startsWith("text/csv")) throw unexpected(response);
  return text;
}

export async function nothing(response: Response): Promise<void> {
  await response.body?.cancel();
  if (response.status !== 204) throw unexpected(response);
}

export async function eventStream(response: Response) {
  if (!response.body || !response.headers.get("Content-Type")?.startsWith("text/event-stream")) {
    await response.body?.cancel();
    throw unexpected(response);
  }
  return response.body.pipeThrough(new TextDecoderStream()).pipeThrough(new EventSourceParserStream());
}

export async function refusal(response: Response): Promise<QuorateError> {
  type Body = { error?: { code?: string; message: string } | null; faults?: Fault[] } | null;
  const body = await json<Body>(response).catch(() => null);
  if (!body?.error?.code) return unexpected(response);
  return new QuorateError(body.error.code, body.error.message, { status: response.status, faults: body.faults });
}

function unexpected({ url, status }: Response): QuorateError {
  const message = `the answer from ${new URL(url).host}, with status ${status}, is not a gateway's`;
  return new QuorateError("UNEXPECTED_RESPONSE", message, { status });
}
