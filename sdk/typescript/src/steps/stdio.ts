// The process's standard input and output, which belong to the worker.

import { closeSync, fstatSync, openSync } from "node:fs";
import { Socket } from "node:net";
import { promisify } from "node:util";

/** Sends all that is printed to standard error, and returns the only way left to write to standard output. */
export function takeStandardOutput(): (text: string) => Promise<void> {
  const output = moveDescriptor() ?? process.stdout;
  const write = output.write.bind(output);
  process.stdout.write = process.stderr.write.bind(process.stderr);
  process.stderr.on("drain", () => process.stdout.emit("drain"));
  return promisify((text: string, done: (error?: Error | null) => void) => {
    write(text, done);
  });
}

/**
 * Child processes and some loggers write straight to descriptor 1. Node has no `dup2`, but a pipe can be opened again
 * by name, and a file that is opened gets the lowest free descriptor.
 */
function moveDescriptor(): Socket | undefined {
  const fd = fstatSync(1).isFIFO() ? tryOpen("/dev/fd/1") : undefined;
  if (fd === undefined) return undefined;
  closeSync(1);
  if (tryOpen("/dev/fd/2") === undefined) openSync("/dev/null", "a");
  return new Socket({ fd, readable: false });
}

function tryOpen(path: string): number | undefined {
  try {
    return openSync(path, "a");
  } catch {
    return undefined;
  }
}

/** Some versions of `node:readline` also break at U+2028, which JSON leaves unescaped. */
export async function* lines(chunks: AsyncIterable<string>): AsyncGenerator<string> {
  let pending = "";
  for await (const chunk of chunks) {
    const [first = "", ...others] = chunk.split("\n");
    pending += first;
    for (const other of others) {
      yield pending;
      pending = other;
    }
  }
  if (pending) yield pending;
}
