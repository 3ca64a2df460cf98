// The SDK against a real fleet, whose binary TEST_QUORATE names.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { after, test } from "node:test";
import { fileURLToPath } from "node:url";

import { Client } from "quorate";
import type { Approval, Contract, QuestionItem, Task, TextStream, Tool, Workflow } from "quorate";

import { all, refusal } from "./support.js";

const here = (path: string) => fileURLToPath(new URL(path, import.meta.url));

assert(process.env.TEST_QUORATE, "TEST_QUORATE must name the quorate binary");
const launcher = spawn("python3", [here("../../fleet.py"), process.env.TEST_QUORATE, here("steps.js")], {
  stdio: ["pipe", "pipe", "inherit"],
});
const reports = createInterface(launcher.stdout)[Symbol.asyncIterator]();
type Fleet = Record<"url" | "admin_key" | "trigger_key" | "approver_key" | "worker_log", string>;
const fleet = JSON.parse((await reports.next()).value as string) as Fleet;
const client = new Client({ url: fleet.url, apiKey: fleet.admin_key });
const shop = new Client({ url: fleet.url, apiKey: fleet.trigger_key });
const clerk = new Client({ url: fleet.url, apiKey: fleet.approver_key });
const visitor = `qv_${"5a".repeat(32)}`;

after(async () => {
  launcher.stdin.end();
  await once(launcher, "exit");
});

async function command(line: string): Promise<unknown> {
  launcher.stdin.write(`${line}\n`);
  return JSON.parse((await reports.next()).value as string);
}

const restartGateway = () => command("restart");
const releaseReply = () => command("release");

async function deployChat(): Promise<void> {
  await client.deploy(readFileSync(here("../../chat.yaml"), "utf8"));
}

async function deployDesk(): Promise<void> {
  await client.deploy(readFileSync(here("../../desk.yaml"), "utf8"));
}

/** It does without `for await`, which would close the stream. */
async function readUntil(stream: TextStream, answer: string): Promise<void> {
  const events = stream[Symbol.asyncIterator]();
  while (stream.texts.get("answer") !== answer) assert(!(await events.next()).done);
}

/** Deploys a workflow whose one step calls a function. */
async function deploy(id: string, tool: Tool, more: Partial<Contract> = {}): Promise<void> {
  const contract: Contract = {
    workflow_id: id,
    tool_dependencies: { tool: { effect: "pure", ...tool } },
    execution_pattern: {
      primary: "sequential",
      steps: [{ step_id: "work", step_type: "deterministic", function_ref: "tool" }],
    },
    ...more,
  };
  await client.deploy(contract, { draft: true });
}

async function deploySteps(id: string, ...steps: Task[]): Promise<void> {
  await client.deploy({ workflow_id: id, execution_pattern: { primary: "sequential", steps } }, { draft: true });
}

/** Deploys a workflow whose one step, `answer`, is a role's function that streams. */
async function deployRole(id: string, name: string, more: Partial<Contract> = {}): Promise<void> {
  const contract: Contract = {
    workflow_id: id,
    agent_roles: { writer: { function: name, stream: true } },
    execution_pattern: { primary: "sequential", steps: [{ step_id: "answer", agent_role: "writer" }] },
    ...more,
  };
  await client.deploy(contract, { draft: true });
}

function deployGated(id: string): Promise<void> {
  return deploy(id, { function: "count_words" }, { approval_requirements: [{ before: "work" }] });
}

/** Nothing announces that a list has caught up, so it is asked until it has. */
async function listed<T>(count: number, list: () => AsyncIterable<T> | Promise<T[]>): Promise<[T, ...T[]]> {
  const deadline = performance.now() + 30_000;
  for (;;) {
    const found = await list();
    const items = Array.isArray(found) ? found : await all(found);
    if (items.length === count) return items as [T, ...T[]];
    assert(performance.now() < deadline, `the list has ${items.length} items, not ${count}`);
  }
}

async function approvalOf(filter: { workflowId?: string; runId?: string }): Promise<Approval> {
  return (await listed(1, () => client.approvals(filter)))[0];
}

test("a function is a step, and a key that can only trigger gets its result", async () => {
  await deploy("count", { function: "count_words" });
  const outcome = await shop.run("count", { text: "one two three" }, { correlationId: "a&b c" });
  assert.deepEqual([outcome.status, outcome.result, outcome.correlation_id], ["success", { words: 3 }, "a&b c"]);

  const run = await client.get(outcome.run_id);
  assert.deepEqual([run.input, run.initiator], [{ text: "one two three" }, "shop"]);
  assert.equal((await refusal(shop.get(outcome.run_id))).status, 403);
});

// It comes early, since pausing all workflows takes longer the more there are.
test("versions are named, rolled back and paused", async () => {
  for (const version of ["1.0.0", "1.1.0"]) await deploy("versioned", { function: "count_words" }, { version });
  await client.setAlias("versioned", "next", "1.1.0");
  assert.equal((await client.rollBack("versioned")).current, "1.0.0");
  assert.deepEqual((await client.workflow("versioned")).aliases, { next: "1.1.0" });
  assert.deepEqual([(await client.pause("versioned")).paused, (await client.resume("versioned")).paused], [true, false]);

  const pauses = (workflows: Workflow[]) => new Set(workflows.map(({ paused }) => paused));
  assert.deepEqual(pauses(await client.pauseAll()), new Set([true]));
  assert.deepEqual(pauses(await client.resumeAll()), new Set([false]));
  assert((await client.workflows()).some((workflow) => workflow.workflow_id === "versioned"));
  const [action] = await listed(1, () => client.actions({ action: "rollback", target: "versioned" }));
  assert.equal(action.by, "operator");
});

test("labels and a priority are given, and labels find runs", async () => {
  await deploy("filed", { function: "count_words" });
  const labels = { tenant: "a&b", subject: "c,1" };
  const outcome = await client.run("filed", { text: "one" }, { labels, priority: "urgent" });
  await client.run("filed", { text: "one" }, { labels: { tenant: "a&b" } });
  assert.deepEqual([outcome.labels, (await client.get(outcome.run_id)).priority], [labels, "urgent"]);
  const found = [];
  for await (const run of client.runs({ labels })) found.push(run.run_id);
  assert.deepEqual(found, [outcome.run_id]);
});

test("anything with invoke is an agent, and its messages become JSON", async () => {
  await client.deploy(
    `
workflow_id: research
agent_roles:
  researcher: {function: research, output_schema: {messages: array}}
execution_pattern: {primary: sequential, steps: [{agent_role: researcher}]}`,
    { draft: true },
  );
  const { result } = await client.run("research", { topic: "owls" });
  const { messages } = result as { messages: { type: string; content: string }[] };
  assert.deepEqual(
    messages.map(({ type, content }) => [type, content]),
    [["ai", "notes on owls"]],
  );
});

test("prints go to the log, and a large input comes back whole", async () => {
  await deploy("echo", { function: "echo" });
  const input = { text: "ü\u2028🦉\n".repeat(50_000) };
  assert.deepEqual((await client.run("echo", input)).result, input);
  const log = readFileSync(fleet.worker_log, "utf8");
  for (const line of ["printed by a step", "written to the descriptor", "printed by a child"]) {
    assert(log.includes(line), line);
  }
});

test("an exception's message reaches the run, and stays out of the log", async () => {
  await deploy("crash", { function: "crash" });
  const [error] = (await client.run("crash", { text: "card 4111\n    at home" })).errors;
  assert.deepEqual([error?.code, error?.recoverable], ["TOOL_FAILED", false]);
  assert.match(error?.message ?? "", /RangeError: card 4111/);
  const log = readFileSync(fleet.worker_log, "utf8");
  assert.match(log, /crash threw RangeError/);
  assert.doesNotMatch(log, /card 4111|at home/);
});

test("what is not JSON is named", async () => {
  await deploy("not-json", { function: "not_json" });
  for (const [kind, message] of Object.entries({ nan: "is NaN", set: "is of type Set" })) {
    const [error] = (await client.run("not-json", { kind })).errors;
    assert.equal(error?.code, "OUTPUT_INVALID");
    assert(error.message.includes(`output.scores[0] ${message}`), error.message);
  }
  await assert.rejects(client.start("not-json", { amount: NaN }), /input.amount is NaN/);
});

test("a recoverable error is retried under the same key", async () => {
  await deploy("pay", { function: "pay", effect: "write", idempotent: true }, { side_effects: ["tool"] });
  const outcome = await client.run("pay");
  assert.equal(outcome.status, "success");
  assert.match((outcome.result as { key: string }).key, /./);
  const { timeline } = await client.get(outcome.run_id);
  assert.equal(timeline.filter(({ event }) => event === "retrying").length, 1);
});

test("a function gets the correlation id and the trace", async () => {
  await deploy("trace", { function: "trace" });
  const { result } = await client.run("trace", {}, { correlationId: "ticket ü" });
  const { correlationId, traceparent } = result as { correlationId: string; traceparent: string };
  assert.equal(correlationId, "ticket ü");
  assert.match(traceparent, /^00-[0-9a-f]{32}-[0-9a-f]{16}-0[01]$/);
});

test("a refused write is a dead letter, which a corrected input mends", async () => {
  await deploy("ship", { function: "ship", effect: "write" }, { side_effects: ["tool"] });
  const failed = await client.run("ship", { country: "ED" });
  const [letter] = await listed(1, () => client.deadLetters({ workflowId: "ship", code: "UNKNOWN_COUNTRY" }));
  assert.deepEqual([failed.status, letter.id], ["failure", failed.run_id]);

  const runId = await client.replay(letter.id, { input: { country: "DE" } });
  assert(runId);
  assert.deepEqual((await client.wait(runId)).result, { postage: 5 });
});

test("the gateway's refusals keep their codes and faults", async () => {
  const pattern: Contract["execution_pattern"] = { primary: "sequential", steps: [{ agent_role: "nobody" }] };
  const contract = { workflow_id: "faulty", agent_roles: { writer: {} }, execution_pattern: pattern };
  const invalid = await refusal(client.deploy(contract, { draft: true }));
  assert.equal(invalid.code, "INVALID_DEFINITION");
  assert(invalid.faults.some(({ code }) => code === "UNKNOWN_ROLE"));

  await deploy("keyed", { function: "count_words" });
  const first = await client.start("keyed", { text: "a" }, { key: "order-7" });
  assert.equal(await client.start("keyed", { text: "a" }, { key: "order-7" }), first);
  assert.notEqual(await client.start("keyed", { text: "a" }, { key: "order-7", visitor }), first);
  assert.equal((await refusal(client.start("keyed", { text: "b" }, { key: "order-7" }))).code, "IDEMPOTENCY_CONFLICT");

  assert.equal((await refusal(client.start("keyed/runs?", { text: "a" }))).code, "UNKNOWN_WORKFLOW");
  await assert.rejects(client.start(".."), /is not an id/);
  assert.equal((await refusal(new Client({ url: fleet.url, apiKey: "wrong" }).get(first))).status, 401);
});

test("runs are listed across pages", async () => {
  await deploy("many", { function: "count_words" });
  const started: string[] = [];
  while (started.length < 52) started.push(await client.start("many", { text: "a" }));
  const runs = await listed(52, () => client.runs({ workflowId: "many" }));
  assert.deepEqual(runs.map((run) => run.run_id).sort(), started.sort());
});

test("a run that waits can be rejected, cancelled or left", async () => {
  await deployGated("gated");
  const rejected = await client.start("gated", { text: "a" });
  const approval = await approvalOf({ runId: rejected });
  assert.equal((await refusal(client.approve(approval.id, { digest: "0".repeat(64) }))).code, "DIGEST_MISMATCH");
  assert.equal((await client.reject(approval.id, { reason: "Too short." })).by, "operator");
  assert.equal((await client.wait(rejected)).status, "escalated");

  const { code, runId } = await refusal(shop.run("gated", { text: "b" }, { timeoutMs: 0 }));
  assert.equal(code, "WAIT_TIMEOUT");
  assert(runId);
  await assert.rejects(client.wait(runId, { signal: AbortSignal.timeout(50) }), { name: "TimeoutError" });
  assert.equal(await client.cancel(runId, { reason: "Not needed." }), "cancelled");
  assert.equal((await client.wait(runId)).status, "cancelled");
});

test("one person corrects a value, and a second confirms it", async () => {
  const gate = { before: "work", editable: ["text"], required_approvals: 2 };
  await deploy("corrected", { function: "count_words" }, { approval_requirements: [gate] });
  const runId = await shop.start("corrected", { text: "owls", order: 7 });
  const [first] = await listed(1, () => clerk.approvals({ workflowId: "corrected", search: "OWLS", mine: true }));
  assert.deepEqual(await all(clerk.approvals({ workflowId: "corrected", search: "larks" })), []);
  assert.equal((await refusal(clerk.approve(first.id, { data: { order: 8 } }))).code, "REPLY_INVALID");
  await clerk.approve(first.id, { data: { text: "two owls" } });
  const { decision } = await clerk.approval(first.id);
  assert.deepEqual([decision?.by, decision?.data], ["clerk", { text: "two owls", order: 7 }]);

  const [second] = await listed(1, () => client.approvals({ runId, mine: true }));
  assert.deepEqual(second.correction, { by: "clerk", original: { text: "owls", order: 7 }, value: decision?.data });
  assert.deepEqual(await all(clerk.approvals({ runId, mine: true })), []);
  await client.approve(second.id, { digest: second.digest });
  assert.deepEqual((await client.wait(runId)).result, { words: 2 });
});

test("a reviewer answers or declines", async () => {
  await deploySteps("reviewed", { step_id: "ask", ask: { question: "Which bin?", reviewers: ["finance"] } });
  const answered = await shop.start("reviewed");
  const [question] = await listed(1, () => clerk.questions({ runId: answered, mine: true }));
  assert.deepEqual([question.reason, question.form.schemas], ["Which bin?", [{ type: "string" }]]);
  assert.equal((await refusal(client.answer(question.id, "B"))).code, "NOT_AN_APPROVER");
  assert.equal((await clerk.answer(question.id, "A")).decision, "answered");
  assert.equal((await client.wait(answered)).result, "A");

  const declined = await shop.start("reviewed");
  const [{ id }] = await listed(1, () => clerk.questions({ runId: declined }));
  await clerk.decline(id, { reason: "It is full." });
  const { decision } = await clerk.question(id);
  assert.deepEqual([decision?.decision, decision?.reason], ["declined", "It is full."]);
  assert.equal((await client.wait(declined)).errors[0]?.code, "QUESTION_DECLINED");
});

test("a question to the caller is thrown, or goes to a function", async () => {
  await deploySteps(
    "asking",
    { step_id: "size", ask: { question: "Which size?", schema: { type: "integer" } } },
    { step_id: "wrap", ask: { question: "Wrap the {{ size }}?", schema: { type: "boolean" } } },
  );
  const options = { key: "k", visitor };
  const asked = await refusal(shop.run("asking", {}, options));
  assert.deepEqual([asked.code, asked.question?.text], ["QUESTION_OPEN", "Which size?"]);

  const unfit = await refusal(shop.run("asking", {}, { ...options, onQuestion: () => "large" }));
  assert.deepEqual([unfit.code, unfit.runId, unfit.question], ["REPLY_INVALID", asked.runId, asked.question]);

  async function onQuestion({ id, text }: QuestionItem): Promise<unknown> {
    // Another answer comes first, and so is the one that counts.
    if (text === "Which size?") await shop.answer(id, 41, { visitor });
    return { "Which size?": 42, "Wrap the 41?": false }[text];
  }
  const outcome = await shop.run("asking", {}, { ...options, onQuestion });
  assert.deepEqual([outcome.run_id, outcome.status, outcome.result], [asked.runId, "success", false]);
});

test("a visitor's next message answers a question, and the history is theirs", async () => {
  await deployDesk();
  const page = new Client({ url: fleet.url, apiKey: (await command("token desk")) as string });
  const asked = await page.say("desk", "a/b", "Which order?", { visitor });
  assert.deepEqual([asked.outcome, asked.question?.text], [null, "Which order?"]);
  const ended = await page.say("desk", "a/b", "A-7", { visitor });
  assert.deepEqual([ended.run_id, ended.question], [asked.run_id, null]);
  assert.deepEqual(JSON.parse(ended.outcome?.result as string), { answer: "A-7" });

  const { turns } = await page.conversation("desk", "a/b", { visitor });
  const types = turns.map(({ items }) => items.map(({ type }) => type));
  assert.deepEqual(types, [["message", "question", "answer", "reply"]]);
  assert.deepEqual((await page.conversation("desk", "a/b", { visitor: `qv_${"6b".repeat(32)}` })).turns, []);
});

test("a stream's question comes once, and is left out of its text", async () => {
  await deployDesk();
  const runId = await shop.start("desk", { conversation_id: "streamed", message: "Which order?" }, { visitor });
  const stream = await shop.stream(runId, { visitor });
  const items: string[] = [];
  for await (const event of stream.events()) {
    if (event.type === "question") {
      await restartGateway();
      await shop.answer(event.id, "A-7", { visitor });
    }
    if (!("step" in event)) items.push(event.type);
  }
  assert.deepEqual(items, ["question", "answer"]);
  assert.deepEqual(JSON.parse(stream.texts.get("answer") ?? ""), { answer: "A-7" });
  const types = (await all(await shop.stream(runId, { visitor }))).map(({ type }) => type);
  assert.deepEqual(new Set(types), new Set(["reset", "delta", "end"]));
});

test("a wait goes on across polls and a restart of the gateway, with one run", async () => {
  await deployGated("patient");
  const running = shop.run("patient", { text: "a b" });
  const approval = await approvalOf({ workflowId: "patient" });
  const waiting = client.wait(approval.run_id);
  // This outlasts the first poll of the other two.
  assert.equal((await refusal(client.wait(approval.run_id, { timeoutMs: 2000 }))).code, "WAIT_TIMEOUT");

  await restartGateway();
  await client.approve(approval.id, { digest: approval.digest });
  for (const outcome of await Promise.all([running, waiting])) {
    assert.deepEqual([outcome.run_id, outcome.result], [approval.run_id, { words: 2 }]);
  }
});

test("a stream begins at its call, and goes on after a restart with no gap and no repeat", async () => {
  await deploy("streamed", { function: "count_words" });
  const stop = new AbortController();
  const events = client.outcomes({ workflowId: "streamed", source: "workflow", signal: stop.signal });
  const first = await client.run("streamed", { text: "a" });
  assert.equal((await events.next()).value.run_id, first.run_id);

  await restartGateway();
  const second = await client.run("streamed", { text: "a b" });
  const { value } = await events.next();
  assert.deepEqual([value.run_id, value.result], [second.run_id, { words: 2 }]);

  const third = events.next();
  stop.abort();
  await assert.rejects(third, { name: "AbortError" });
});

test("a run's text comes while it is written, and anew after a restart", async () => {
  await deployChat();
  const runId = await client.start("chat", { text: "ü\u2028🦉\none| two" });
  const stream = await client.stream(runId);
  await readUntil(stream, "ü\u2028🦉\none");

  await restartGateway();
  await readUntil(stream, "");
  await readUntil(stream, "ü\u2028🦉\none");
  await releaseReply();
  assert.deepEqual((await all(stream)).at(-1), { type: "end", step: "answer", attempt: 1, status: "success" });
  assert.deepEqual(Object.fromEntries(stream.texts), { think: "notes", answer: "ü\u2028🦉\none two" });
  assert.deepEqual(stream.outcome, await client.wait(runId));
});

test("a step ends once, however often its stream connects", async () => {
  await deployChat();
  const ended: string[] = [];
  for await (const event of await client.startStream("chat", { text: "one| two" })) {
    if (event.type !== "end") continue;
    ended.push(event.step);
    if (ended.length > 1) continue;
    await restartGateway();
    await releaseReply();
  }
  assert.deepEqual(ended, ["think", "answer"]);
});

test("a token streams only public text, and connects again to the same run", async () => {
  await deployChat();
  const page = new Client({ url: fleet.url, apiKey: (await command("token chat")) as string });
  const stream = await page.startStream("chat", { text: "one| two" }, { correlationId: "page" });
  await readUntil(stream, "one");
  await restartGateway();
  await releaseReply();
  assert((await all(stream)).some(({ type }) => type === "reset"));

  const result = { answer: "one two" };
  assert.deepEqual(Object.fromEntries(stream.texts), result);
  assert.deepEqual(stream.outcome, { run_id: stream.runId, status: "success", result, errors: [] });
  assert.equal((await client.get(stream.runId)).correlation_id, "page");
  assert.equal((await refusal(page.stream(stream.runId))).status, 403);
});

test("a signal ends a stream, and a step that is cancelled between two connections loses its text", async () => {
  await deployChat();
  const stream = await client.startStream("chat", { text: "one| two" });
  await readUntil(stream, "one");

  const stop = new AbortController();
  const reading = all(await client.stream(stream.runId, { signal: stop.signal }));
  stop.abort();
  await assert.rejects(reading, { name: "AbortError" });

  await restartGateway();
  await client.cancel(stream.runId);
  await client.wait(stream.runId);
  await releaseReply();
  assert.deepEqual((await all(stream)).at(-1), { type: "end", step: "answer", attempt: 1, status: "cancelled" });
  assert.equal(stream.texts.get("answer"), "");
});

test("a transcript is read across pages", async () => {
  const steps = Array.from({ length: 52 }, (_, number) => `step-${number}`);
  const contract: Contract = {
    workflow_id: "long",
    agent_roles: { writer: { prompt: "hello", stream: true } },
    execution_pattern: { primary: "sequential", steps: steps.map((step) => ({ step_id: step, agent_role: "writer" })) },
  };
  await client.deploy(contract, { draft: true });
  const { run_id: runId } = await client.run("long");
  const calls = await all(client.transcript(runId));
  assert.deepEqual(
    calls.map((call) => call.step),
    steps,
  );

  const [call, ...others] = await all(client.transcript(runId, { step: "step-7" }));
  assert.deepEqual([call?.messages.at(-1), call?.text, others], [{ role: "user", text: "hello" }, "hello", []]);
  assert.equal(call?.usage?.cached_input_tokens, 60);
});

test("more calls than a worker has processes share one, and a cancelled one leaves it to the others", async () => {
  await client.deploy(
    `
workflow_id: meeting
agent_roles:
  guest: {function: meet}
execution_pattern:
  primary: sequential
  steps: [{step_id: meet, agent_role: guest, for_each: input.sizes, max_concurrency: 12}]`,
    { draft: true },
  );
  await deployRole("lingering", "linger");
  const lingering = await client.startStream("lingering");
  await readUntil(lingering, "begun");
  await lingering.close();
  await client.cancel(lingering.runId);
  await deploy("aborted", { function: "await_abort" });
  const { result: pid } = await client.run("aborted");

  const { result } = await client.run("meeting", { sizes: Array<number>(12).fill(12) });
  assert.deepEqual(result, Array<unknown>(12).fill(pid));
});

test("a role's function streams its text, and its usage is counted", async () => {
  await deployRole("reporting", "report", { requires_observability_families: ["cost"] });
  const stream = await client.startStream("reporting");
  await readUntil(stream, "Hel");
  await deploy("releasing", { function: "release" });
  await client.run("releasing");
  await all(stream);
  const usage = { input_tokens: 12, output_tokens: 3, model_calls: 1, cost: 0.25 };
  assert.deepEqual([stream.outcome?.result, stream.outcome?.usage], ["Hello", usage]);
  assert.deepEqual(await client.families(stream.runId), { cost: usage });

  const filter = { workflowId: "reporting" };
  const [row] = await listed(1, async () => (await client.usage({ ...filter, by: ["workflow", "step"] })).rows);
  assert.deepEqual([row.workflow, row.step, row.cost], ["reporting", "answer", 0.25]);
  assert.match(await client.usageCsv(filter), /^workflow,.*\r?\nreporting,/);
});

test("a model is shown what a step says of itself", async () => {
  await client.deploy(
    `
workflow_id: described
agent_roles:
  writer: {prompt: hello, tools: [count], stream: true}
tool_dependencies:
  count: {function: count_words, effect: pure}
execution_pattern: {primary: sequential, steps: [{agent_role: writer}]}`,
    { draft: true },
  );
  const [call] = await all(client.transcript((await client.run("described")).run_id));
  const { tools } = call?.request as { tools: { function: { description: string; parameters: { required: [] } } }[] };
  const shown = tools.map((tool) => [tool.function.description, tool.function.parameters.required]);
  assert.deepEqual(shown, [["Counts a text's words.", ["text"]]]);
});

test("a run is read in its parts, redone, and found for an erasure", async () => {
  await deploy("parts", { function: "count_words" });
  const labels = { subject: "parts" };
  const runId = await client.start("parts", { text: "a b" }, { labels });
  const events = await all(client.events(runId));
  const { timeline, outcome } = await client.get(runId);
  const happenings = timeline.map((happening) => ({ type: "timeline", happening }));
  assert.deepEqual(events, [...happenings, { type: "outcome", outcome }]);

  assert.deepEqual((await client.get(runId, { timeline: 1 })).timeline, timeline.slice(-1));
  assert.equal((await client.steps(runId, { state: "success" })).total, 1);
  assert.deepEqual((await client.step(runId, "work")).output, { words: 2 });
  assert.deepEqual(await client.graph(runId), (await client.workflowGraph("parts")).graph);
  assert.equal((await client.trace(runId)).status, "success");
  assert.deepEqual((await client.asCase(runId)).input, { text: "a b" });
  assert.equal((await refusal(client.promote(runId))).code, "NOTHING_TO_PROMOTE");

  const again = await client.rerun(runId, "work", { input: { text: "c" } });
  assert.deepEqual((await client.wait(again)).result, { words: 1 });
  await listed(2, () => client.runs({ labels }));
  const found = await client.erase({ labels });
  assert.deepEqual([found.state, found.runs.length], ["listed", 2]);
  assert.equal(await client.forget("nobody"), 0);
});

test("a run is scored, rated and reviewed", async () => {
  const scoring = { sample_rate: 1, scorers: [{ name: "short", expression: "result.words < 3" }] };
  const sampled = { emitted_events: ["response_finalized"], review_sample_rate: 1 };
  await deploy("scored", { function: "count_words" }, { scoring, output_contract: sampled });
  const { run_id: runId } = await shop.run("scored", { text: "a b" }, { visitor });
  const queue = () => client.runs({ workflowId: "scored", awaitsReview: true });
  assert.equal((await listed(1, queue))[0].run_id, runId);

  await shop.feedback(runId, "bad", { comment: "Too few.", visitor });
  await clerk.review(runId, "good");
  await listed(1, async () => (await client.scores(runId)).scores);
  const { scores, feedback, review } = await client.scores(runId);
  assert.deepEqual([scores[0]?.passed, feedback[0]?.comment, review?.by], [true, "Too few.", "clerk"]);
  const [sums] = await client.workflowScores("scored", { since: "1h" });
  assert.deepEqual([sums?.feedback.bad, sums?.scorers[0]?.agreement?.rate], [1, 1]);
  assert.deepEqual(await all(queue()), []);
});

test("a write in doubt is sent again, and then settled", async () => {
  await deploy("doubtful", { function: "crash", effect: "write" }, { side_effects: ["tool"] });
  const runId = await client.start("doubtful", { text: "lost" });
  const [first] = await listed(1, () => clerk.effects({ runId }));
  await clerk.effectNotDone(first.id, { reason: "It never came." });
  assert.equal((await clerk.effect(first.id)).decision?.decision, "not_done");

  const others = async () => (await all(clerk.effects({ runId }))).filter(({ id }) => id !== first.id);
  const [second] = await listed(1, others);
  await clerk.effectDone(second.id, { data: { receipt: 7 } });
  assert.deepEqual((await client.wait(runId)).result, { receipt: 7 });
});

test("dead letters are read, counted and closed", async () => {
  await deploy("lettered", { function: "crash" });
  const first = await client.start("lettered", { text: "a" });
  const second = await client.start("lettered", { text: "b" });
  await listed(2, () => client.deadLetters({ workflowId: "lettered" }));
  assert.deepEqual((await client.deadLetter(first)).input, { text: "a" });
  const causes = (await client.deadLetterCauses()).filter((cause) => cause.workflow_id === "lettered");
  assert.deepEqual(causes, [{ workflow_id: "lettered", code: "TOOL_FAILED", count: 2 }]);

  await client.dropDeadLetter(first);
  const [gone, closed] = await client.actOnDeadLetters("close", [first, second]);
  assert.deepEqual([gone?.error?.code, closed?.was_open], ["UNKNOWN_LETTER", true]);
});

test("a conversation is held over AG-UI", async () => {
  await deployDesk();
  const messages = [{ id: "m", role: "user", content: "Hello." }];
  const events = await all(shop.agUi("desk", { threadId: "ag-ui", runId: "1", messages }, { visitor }));
  assert.deepEqual([events[0]?.type, events.at(-1)?.type], ["RUN_STARTED", "RUN_FINISHED"]);
  assert.equal(events.at(-1)?.result, "Hello.");

  const history = await shop.conversation("desk", "ag-ui", { visitor });
  assert.deepEqual((await client.conversationOf(history.turns[0]?.run_id ?? "")).turns, history.turns);
});

test("keys, caps and settings are made and taken back", async () => {
  const { id, key } = await client.createKey("auditor", { scopes: ["read"], requestsPerMinute: 600 });
  const auditor = new Client({ url: fleet.url, apiKey: key });
  assert.deepEqual((await auditor.me()).scopes, ["read"]);
  assert(Array.isArray((await auditor.fleet()).workers));
  assert.equal((await client.keys()).find((it) => it.id === id)?.requests_per_minute, 600);
  await client.revokeKey(id);
  assert.equal((await refusal(auditor.me())).status, 401);

  const cap = { of: "tenant", name: "nobody", per: "day" } as const;
  await client.setCap({ ...cap, cap: 5 });
  assert.deepEqual(await client.caps(), [{ ...cap, cap: 5, spent: 0, action: "hold", reached: false }]);
  assert.deepEqual(await client.unsetCap(cap), []);

  const name = "models.spare.max_concurrency";
  await client.setSetting(name, "3");
  assert.equal((await client.settings())[name], "3");
  assert.equal((await client.unsetSetting(name))[name], undefined);
});
