// Answers a worker's calls, which come and go as lines of JSON on standard input and output.

import { AsyncLocalStorage } from "node:async_hooks";

import { Call, type Request } from "./call.js";
import { logged } from "./errors.js";
import { greeting } from "./registry.js";
import { lines, takeStandardOutput } from "./stdio.js";

/** The calls that share this process, by their ids, until their handlers have settled. */
const sharedCalls = new Map<number, Call>();
/** The shared call on whose behalf some code runs. */
const currentCall = new AsyncLocalStorage<Call>();

/** Answers a worker's calls to the registered steps, and ends the process when the worker is done with it. */
export async function serve(): Promise<never> {
  const write = takeStandardOutput();
  // The first line break ends whatever was printed before.
  await write(`\n${greeting()}\n`);
  process.on("uncaughtException", onUncaught);
  for await (const line of lines(process.stdin.setEncoding("utf8"))) {
    const message = JSON.parse(line) as Request | { cancel: number };
    if ("cancel" in message) {
      cancel(message.cancel);
      continue;
    }
    const call = new Call(message, (text) => void write(text));
    if (message.id === undefined) await call.run();
    else void share(message.id, call);
  }
  // Writes end in their order, so this waits for the last answer.
  await write("");
  process.exit(0);
}

async function share(id: number, call: Call): Promise<void> {
  sharedCalls.set(id, call);
  await currentCall.run(call, () => call.run());
  sharedCalls.delete(id);
}

function cancel(id: number): void {
  const call = sharedCalls.get(id);
  // Its answer may have crossed the worker's line.
  if (!call) return;
  // What a listener of the signal throws is then this call's.
  currentCall.run(call, () => {
    call.cancel();
  });
}

/** Node brings unhandled rejections here too. */
function onUncaught(thrown: unknown): void {
  const call = currentCall.getStore();
  if (call) {
    call.abandon(thrown);
    return;
  }
  const hasOwnListener = process.listenerCount("uncaughtException") > 1;
  if (hasOwnListener) return;
  // A call that has the process to itself may be a write, which must not go on after it has failed.
  logged("code that nothing awaits", thrown);
  process.exit(1);
}
