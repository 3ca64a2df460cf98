// What several files of tests use.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, type RequestListener } from "node:http";
import type { AddressInfo } from "node:net";
import type { TestContext } from "node:test";

import { QuorateError } from "quorate";

/** Serves in a gateway's place until the test has ended, and returns its address. */
export async function served(context: TestContext, listener: RequestListener): Promise<string> {
  const server = createServer(listener);
  await once(server.listen(0, "127.0.0.1"), "listening");
  context.after(() => {
    server.close().closeAllConnections();
  });
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

export async function all<T>(iterable: AsyncIterable<T>): Promise<T[]> {
  const items: T[] = [];
  for await (const item of iterable) items.push(item);
  return items;
}

export async function refusal(request: Promise<unknown>): Promise<QuorateError> {
  const error = await request.then(
    () => "it was not refused",
    (error: unknown) => error,
  );
  assert(error instanceof QuorateError, String(error));
  return error;
}
