// What the tests' worker serves.

import { execFileSync } from "node:child_process";
import { writeFileSync, writeSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

import { AIMessage } from "@langchain/core/messages";
import { RunnableLambda } from "@langchain/core/runnables";
import { serve, step, StepError } from "quorate";

process.stdout.write("a line that is never ended");

step("count_words", (input: { text: string }) => ({ words: input.text.split(" ").length }));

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

// This would keep an ordinary program alive.
setInterval(() => undefined, 60_000);

await serve();
