// What the tests' worker serves.

import { execFileSync } from "node:child_process";
import { EventEmitter, once } from "node:events";
import { writeFileSync, writeSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

import { AIMessage } from "@langchain/core/messages";
import { RunnableLambda } from "@langchain/core/runnables";
import { serve, step, StepError } from "quorate";

process.stdout.write("a line that is never ended");

step("count_words", (input: { text: string }) => ({ words: input.text.split(" ").length }), {
  description: "Counts a text's words.",
  inputSchema: { type: "object", properties: { text: { type: "string" } }, required: ["text"] },
});

step("echo", async (input) => {
  console.log("printed by a step");
  writeSync(1, "written to the descriptor\n");
  execFileSync("echo", ["printed by a child"], { stdio: "inherit" });
  return Promise.resolve(input);
});

// It answers with its key, but only to a second try under that key.
step("pay", (_, { key }) => {
  try {
    writeFileSync(join(tmpdir(), Buffer.from(key ?? "").toString("hex")), "", { flag: "wx" });
  } catch {
    return { key };
  }
  throw new StepError("the bank is busy", { code: "BANK_BUSY", retry: true });
});

step("trace", (_, { correlationId, traceparent }) => ({ correlationId, traceparent }));

step("ship", (input: { country: string }) => {
  if (input.country !== "DE") throw new StepError("no such country", { code: "UNKNOWN_COUNTRY", refused: true });
  return { postage: 5 };
});

step("crash", (input: { text: string }) => {
  throw new RangeError(input.text);
});

step("not_json", (input: { kind: "nan" | "set" }) => ({ scores: [input.kind === "nan" ? NaN : new Set()] }));

step(
  "research",
  RunnableLambda.from((input: { topic: string }) => ({ messages: [new AIMessage(`notes on ${input.topic}`)] })),
);

// The following steps wait for each other, so they end only if they share a process.
const events = new EventEmitter().setMaxListeners(0);
const aborted = once(events, "aborted");
let guests = 0;

step("meet", async (size: number) => {
  const complete = once(events, "complete");
  guests += 1;
  if (guests === size) events.emit("complete");
  await complete;
  return process.pid;
});

step("linger", async (_, { signal, streamText }) => {
  streamText("begun");
  await once(signal, "abort");
  events.emit("aborted");
});

step("await_abort", async () => {
  await aborted;
  return process.pid;
});

step("report", async (_, { reportUsage, streamText }) => {
  streamText("Hel");
  await once(events, "released");
  streamText("lo");
  reportUsage({ inputTokens: 12, outputTokens: 3, cost: 0.25 });
  return "Hello";
});

step("release", async () => Promise.resolve(events.emit("released")));

// This would keep an ordinary program alive.
setInterval(() => undefined, 60_000);

await serve();
