// A file of steps, with the test in the worker's place.

import assert from "node:assert/strict";
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { after, test } from "node:test";
import { fileURLToPath } from "node:url";

import { step } from "quorate";

interface Line {
  id?: number;
  output?: unknown;
  error?: { code: string; message: string; retry: boolean };
}

const file = fileURLToPath(new URL("shared-steps.js", import.meta.url));
const host = spawn(process.execPath, [file]);
const log = text(host.stderr);
const lines = createInterface(host.stdout)[Symbol.asyncIterator]();

async function next(): Promise<Line> {
  const line = (await lines.next()).value as string;
  return line === "" ? next() : (JSON.parse(line) as Line);
}

function send(message: object): void {
  host.stdin.write(`${JSON.stringify(message)}\n`);
}

/** Lets a step go on, and returns its answer. A call before that shows that it has not been answered already. */
async function open(door: string): Promise<Line> {
  send({ id: 0, function: "open", input: "no door" });
  assert.deepEqual(await next(), { id: 0, output: false });
  send({ id: 0, function: "open", input: door });
  const [opening, other] = [await next(), await next()].sort((one, two) => Number(one.id) - Number(two.id));
  assert.deepEqual(opening, { id: 0, output: true });
  assert(other);
  return other;
}

const greeting = await next();
after(() => host.kill());

test("the greeting says which steps can share a process, and describes those that have a description", () => {
  assert.deepEqual(greeting, {
    protocol: 1,
    functions: ["open", "wait", "clean_up", "fail", "throw_on_abort", "report", "invoked", "runnable"],
    concurrent: ["open", "wait", "clean_up", "fail", "throw_on_abort", "invoked", "runnable"],
    descriptions: { wait: { description: "Waits.", input_schema: { type: "string" } } },
  });
  assert.throws(() => {
    step("odd", () => null, { inputSchema: new Map() });
  }, /must be a JSON Schema/);
});

test("calls that have ids are under way at once, and end in any order", async () => {
  send({ id: 1, function: "wait", input: "first" });
  send({ id: 2, function: "wait", input: "second" });
  assert.deepEqual(await open("second"), { id: 2, output: "second" });
  assert.deepEqual(await open("first"), { id: 1, output: "first" });
});

test("a cancelled call's signal is aborted, and it is answered only when its handler has settled", async () => {
  send({ id: 1, function: "clean_up", input: "cleaned", takes_reports: true });
  send({ cancel: 99 });
  send({ cancel: 1 });
  assert.deepEqual(await next(), { id: 1, report: { text: "aborted" } });
  assert.equal((await open("cleaned")).id, 1);

  send({ id: 2, function: "throw_on_abort" });
  send({ cancel: 2 });
  assert.equal((await open("after abort")).id, 2);
});

test("a runnable of LangChain gets the signal, and any other object gets only its input", async () => {
  send({ id: 1, function: "runnable", input: {} });
  send({ id: 2, function: "invoked", input: "a" });
  assert.deepEqual(await next(), { id: 2, output: ["a"] });
  send({ cancel: 1 });
  assert.equal((await next()).id, 1);
});

test("a call's fault is its own", async () => {
  send({ id: 1, function: "wait", input: "bystander" });
  for (const [fault, code, message] of [
    ["throw", "TOOL_FAILED", /RangeError: card 4111/],
    ["rejection", "TOOL_FAILED", /RangeError: card 4111/],
    ["timer", "TOOL_FAILED", /RangeError: card 4111/],
    ["large", "VALUE_TOO_LARGE", /larger than 32 MiB/],
    ["deep", "OUTPUT_INVALID", /more than 126 levels/],
    ["key", "OUTPUT_INVALID", /key with half of a surrogate pair/],
    ["code", "7", /odd/],
    ["tokens", "TOOL_FAILED", /inputTokens must be a whole number/],
  ] as const) {
    send({ id: 2, function: "fail", input: fault, takes_reports: true });
    const { id, error } = await next();
    assert.deepEqual([id, error?.code, error?.retry], [2, code, false], fault);
    assert.match(error?.message ?? "", message);
  }
  assert.deepEqual(await open("bystander"), { id: 1, output: "bystander" });
});

test("reports come before their call's answer, and never after it", async () => {
  const usage = { inputTokens: 12, outputTokens: 3, cost: 0.5, model: "default" };
  send({ function: "report", input: { texts: ["a\ud83e", "\udd89"], usage }, takes_reports: true });
  assert.deepEqual(await next(), { report: { text: "a" } });
  assert.deepEqual(await next(), { report: { text: "🦉" } });
  const reported = { model: "default", input_tokens: 12, output_tokens: 3, cost: 0.5 };
  assert.deepEqual(await next(), { report: { usage: reported } });
  assert.deepEqual(await next(), { output: "done" });

  send({ function: "report", input: { texts: [] }, takes_reports: true });
  assert.deepEqual(await next(), { output: "done" });
});

test("a tool's function streams nothing, and cannot report usage", async () => {
  send({ function: "report", input: { texts: ["a"] } });
  assert.deepEqual(await next(), { output: "done" });
  send({ function: "report", input: { texts: [], usage: { inputTokens: 1, outputTokens: 1 } } });
  assert.match((await next()).error?.message ?? "", /only a role's function can report usage/);
});

test("a stray error ends a process that a call has to itself", () => {
  const input = '{"function": "fail", "input": "rejection"}\n';
  const { status, stderr } = spawnSync(process.execPath, [file], { input, encoding: "utf8" });
  assert.equal(status, 1);
  assert.match(stderr, /threw RangeError/);
  assert.doesNotMatch(stderr, /card 4111/);
});

test("the process ends with its input, and its log has no error's message", async () => {
  send({ id: 1, function: "wait", input: "never" });
  host.stdin.end('{"function": "report", "input": {"texts": []}, "key": null, "later": 1}\n');
  const exit = once(host, "exit");
  assert.deepEqual(await next(), { output: "done" });
  assert.deepEqual(await exit, [0, null]);
  assert.match(await log, /fail threw RangeError/);
  assert.doesNotMatch(await log, /card 4111|AbortError/);
});
