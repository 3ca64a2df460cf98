// The client against openapi.json, and against servers that fail in ways in which a gateway cannot be made to.

import assert from "node:assert/strict";
import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import { test } from "node:test";

import { Client } from "quorate";

import { all, refusal, served } from "./support.js";

interface Parameter {
  name: string;
  in: string;
}

interface Operation {
  operationId: string;
  tags?: string[];
  parameters?: Parameter[];
  requestBody?: { content: Record<string, { schema: { properties?: object } } | undefined> };
}

interface Document {
  paths: Record<string, Record<string, Operation>>;
}

const document = JSON.parse(readFileSync(new URL("../../../docs/openapi.json", import.meta.url), "utf8")) as Document;

const operations = Object.entries(document.paths).flatMap(([path, methods]) =>
  Object.entries(methods)
    .filter(([method]) => method !== "parameters")
    .map(([method, operation]) => ({ ...operation, method, path })),
);

// These are for browsers, for other protocols' clients, and for senders that sign in place of holding a key.
const EXCLUDED = ["listSignInMethods", "beginSignIn", "finishSignIn", "signOut"];
EXCLUDED.push("slackInteraction", "mcp", "webhook", "callback");
// A list's iterator turns the pages itself.
const PAGING = ["limit", "after"];

const labels = { tenant: "a" };
const period = { since: "2h", until: "1h" };
const ofWorkflow = { workflowId: "w", labels };
const waits = { ...ofWorkflow, runId: "r", search: "s", mine: true };
const start = { version: "1", correlationId: "c", labels, priority: "urgent" } as const;
const decision = { reason: "r", digest: "d", by: "b" };
const change = { input: {}, version: "1" };
const cap = { of: "tenant", name: "a", per: "day" } as const;
const agUiInput = { threadId: "t", runId: "r" };

/** For each operation, the calls that together use all its parameters. */
const CALLS: Record<string, (client: Client) => Promise<unknown>[]> = {
  me: (it) => [it.me()],
  listWorkflows: (it) => [it.workflows()],
  deploy: (it) => [it.deploy("", { draft: true, alias: "a", canary: 5, withdrawOn: "failures" })],
  getWorkflow: (it) => [it.workflow("w")],
  startRun: (it) => [it.start("w", {}, start), it.run("w"), it.say("w", "c", "m"), it.startStream("w")],
  getWorkflowGraph: (it) => [it.workflowGraph("w", { version: "1" })],
  getConversation: (it) => [it.conversation("w", "c", { version: "1", labels })],
  runAgUi: (it) => [it.agUi("w", agUiInput, { version: "1" }).next()],
  pause: (it) => [it.pause("w")],
  resume: (it) => [it.resume("w")],
  rollBack: (it) => [it.rollBack("w", { to: "1" })],
  setAlias: (it) => [it.setAlias("w", "a", "1")],
  listRuns: (it) => [it.runs({ ...ofWorkflow, ...period, ...start, status: "open", awaitsReview: true }).next()],
  getRun: (it) => [it.get("r", { timeline: 1, timelineOffset: 0 })],
  getOutcome: (it) => [it.wait("r")],
  getGraph: (it) => [it.graph("r")],
  listSteps: (it) => [it.steps("r", { stepId: "s", state: "running", search: "s", offset: 0, limit: 1 })],
  getStep: (it) => [it.step("r", "s@1")],
  getTrace: (it) => [it.trace("r")],
  followRun: (it) => [it.events("r").next()],
  streamRun: (it) => [it.stream("r")],
  getConversationOfRun: (it) => [it.conversationOf("r")],
  getTranscript: (it) => [it.transcript("r", { step: "s" }).next()],
  cancelRun: (it) => [it.cancel("r", { reason: "r" })],
  runAsCase: (it) => [it.asCase("r")],
  getRunScores: (it) => [it.scores("r")],
  getFamilies: (it) => [it.families("r")],
  giveFeedback: (it) => [it.feedback("r", "good", { comment: "c" })],
  review: (it) => [it.review("r", "bad", { comment: "c" })],
  getScores: (it) => [it.workflowScores("w", { ...period, labels })],
  promote: (it) => [it.promote("r", { workflowId: "w" })],
  followOutcomes: (it) => [it.outcomes({ ...ofWorkflow, ...start, status: "success", source: "agent" }).next()],
  listApprovals: (it) => [it.approvals(waits).next()],
  getApproval: (it) => [it.approval("i")],
  approve: (it) => [it.approve("i", { ...decision, data: 1 })],
  reject: (it) => [it.reject("i", decision)],
  listQuestions: (it) => [it.questions(waits).next()],
  getQuestion: (it) => [it.question("i")],
  answer: (it) => [it.answer("i", 1, decision)],
  decline: (it) => [it.decline("i", decision)],
  listEffects: (it) => [it.effects(waits).next()],
  getEffect: (it) => [it.effect("i")],
  effectDone: (it) => [it.effectDone("i", { ...decision, text: "1" })],
  effectNotDone: (it) => [it.effectNotDone("i", decision)],
  listDeadLetters: (it) => [it.deadLetters({ ...ofWorkflow, code: "C" }).next()],
  listDeadLetterCauses: (it) => [it.deadLetterCauses()],
  actOnDeadLetters: (it) => [it.actOnDeadLetters("replay", ["i"], { ...change, dryRun: true })],
  getDeadLetter: (it) => [it.deadLetter("i")],
  dropDeadLetter: (it) => [it.dropDeadLetter("i")],
  replayDeadLetter: (it) => [it.replay("i", change)],
  getUsage: (it) => [it.usage({ ...ofWorkflow, ...period, by: ["day"] }), it.usageCsv()],
  getFleet: (it) => [it.fleet()],
  rerun: (it) => [it.rerun("r", "s", { ...change, dryRun: true })],
  pauseAll: (it) => [it.pauseAll()],
  resumeAll: (it) => [it.resumeAll()],
  listKeys: (it) => [it.keys()],
  createKey: (it) => [it.createKey("o", { scopes: ["read"], groups: [], tenant: "a", requestsPerMinute: 1 })],
  revokeKey: (it) => [it.revokeKey("i")],
  listCaps: (it) => [it.caps()],
  setCap: (it) => [it.setCap({ ...cap, cap: 1, action: "refuse" })],
  unsetCap: (it) => [it.unsetCap(cap)],
  listSettings: (it) => [it.settings()],
  setSetting: (it) => [it.setSetting("n", "v")],
  unsetSetting: (it) => [it.unsetSetting("n")],
  erase: (it) => [it.erase({ labels, runIds: ["r"], confirm: true })],
  forget: (it) => [it.forget("n")],
  listActions: (it) => [it.actions({ ...period, by: "b", action: "deploy", target: "t" }).next()],
};

const NOT_REPEATED = ["rollBack", "actOnDeadLetters", "dropDeadLetter", "createKey", "unsetCap", "unsetSetting"];
NOT_REPEATED.push("erase", "forget");

function refuse(response: ServerResponse, status: number, code: string): void {
  response.writeHead(status).end(JSON.stringify({ error: { code, message: "No." } }));
}

function sendEvents(response: ServerResponse, events: { event?: string; id?: string; data: object }[]): void {
  response.writeHead(200, { "Content-Type": "text/event-stream" });
  for (const { data, ...fields } of events) {
    for (const [name, value] of Object.entries(fields)) response.write(`${name}: ${value}\n`);
    response.write(`data: ${JSON.stringify(data)}\n\n`);
  }
  response.end();
}

function queryNames({ parameters = [] }: Operation): string[] {
  const names = parameters.flatMap((it) => (it.in === "query" ? [it.name] : []));
  return names.includes("after") ? names.filter((name) => !PAGING.includes(name)) : names;
}

/** It is undefined if the body may be anything. */
function fieldNames({ requestBody }: Operation): string[] | undefined {
  if (!requestBody) return [];
  const properties = requestBody.content["application/json"]?.schema.properties;
  return properties && Object.keys(properties);
}

test("every operation has a method, or is excluded", () => {
  const own = operations.filter(({ tags }) => !tags?.includes("ArcFlow")).map(({ operationId }) => operationId);
  assert.deepEqual([...Object.keys(CALLS), ...EXCLUDED].sort(), own.sort());
});

test("a method asks for its operation's route, and can give each of its parameters", async (context) => {
  const requests: { method?: string; url: URL; body: string }[] = [];
  const url = await served(context, (request, response) => {
    void text(request).then((body) => {
      requests.push({ method: request.method, url: new URL(request.url ?? "", url), body });
      refuse(response, 404, "UNKNOWN_ID");
    });
  });
  const client = new Client({ url, apiKey: "" });
  for (const operation of operations) {
    const { operationId: id, method, path } = operation;
    const calls = CALLS[id]?.(client);
    if (!calls) continue;
    await Promise.all(calls.map(refusal));
    const sent = requests.splice(0);
    assert.equal(sent.length, calls.length, id);

    const fields = fieldNames(operation);
    for (const request of sent) {
      assert.equal(request.method, method.toUpperCase(), id);
      assert.match(request.url.pathname, new RegExp(`^${path.replace(/\{\w+\}/g, "[^/]+")}$`), id);
      const given = Object.keys(JSON.parse(request.body || "{}") as object);
      assert.deepEqual(given, fields ? given.filter((name) => fields.includes(name)) : given, id);
    }
    const names = sent.flatMap((request) => [...request.url.searchParams.keys()]);
    assert.deepEqual(new Set(names), new Set(queryNames(operation)), id);
  }
});

test("only a request that is safe to repeat is sent again after it may have arrived", async (context) => {
  const failures: Record<string, (response: ServerResponse) => void> = {
    GATEWAY_UNREACHABLE: (response) => response.destroy(),
    UNEXPECTED_RESPONSE: (response) => response.writeHead(504).end("Gateway Timeout"),
    UNAVAILABLE: (response) => {
      refuse(response, 503, "UNAVAILABLE");
    },
  };
  for (const [code, fail] of Object.entries(failures)) {
    const seen = new Set<string>();
    const url = await served(context, (request, response) => {
      void text(request).then((body) => {
        const key = [request.method, request.url?.split("?")[0], request.headers["idempotency-key"], body].join();
        if (seen.has(key)) refuse(response, 409, "SENT_AGAIN");
        else fail(response);
        seen.add(key);
      });
    });
    const checks = Object.entries(CALLS).map(async ([id, calls]) => {
      const [error] = await Promise.all(calls(new Client({ url, apiKey: "" })).map(refusal));
      assert.equal(error?.code, NOT_REPEATED.includes(id) ? code : "SENT_AGAIN", id);
    });
    await Promise.all(checks);
  }
});

test("a request that is not safe to repeat waits for a gateway that is away, or that limits its rate", async (context) => {
  let requests = 0;
  const server = createServer((_, response) => {
    requests += 1;
    if (requests === 1) refuse(response, 429, "RATE_LIMITED");
    else response.end('{"key": "secret"}');
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");

  const comeBack = () => server.listening || server.listen(port, "127.0.0.1");
  subscribe("undici:client:connectError", comeBack);
  context.after(() => {
    unsubscribe("undici:client:connectError", comeBack);
    server.close().closeAllConnections();
  });
  const { key } = await new Client({ url: `http://127.0.0.1:${port}`, apiKey: "" }).createKey("shop");
  assert.deepEqual([key, requests], ["secret", 2]);
});

test("a start whose answer is lost is sent again under one key, and an absent gateway is an error", async (context) => {
  const keys: unknown[] = [];
  const url = await served(context, (request, response) => {
    keys.push(request.headers["idempotency-key"]);
    if (keys.length === 1) request.socket.destroy();
    else if (keys.length === 2) response.writeHead(502).end("Bad Gateway");
    else response.writeHead(202).end('{"run_id": "r", "new": false}');
  });
  assert.equal(await new Client({ url, apiKey: "" }).start("any"), "r");
  assert(keys[0]);
  assert.deepEqual(keys, [keys[0], keys[0], keys[0]]);

  keys.length = 0;
  const impatient = new Client({ url, apiKey: "", retryForMs: 0 });
  assert.equal((await refusal(impatient.run("any"))).code, "GATEWAY_UNREACHABLE");
  assert.equal((await refusal(impatient.run("any"))).code, "UNEXPECTED_RESPONSE");
});

// A gateway answers so if the step's worker was lost before the run was cancelled.
test("a step that a later connection never names is ended with the run", async (context) => {
  const run = { run_id: "r" };
  const reset = { type: "reset", step: "answer", attempt: 1 };
  const delta = { ...reset, type: "delta", text: "one" };
  const connections = [
    { run, reset, delta },
    { run, outcome: {} },
  ];
  const url = await served(context, (_, response) => {
    const events = Object.entries(connections.shift() ?? {}).map(([event, data]) => ({ event, data: data as object }));
    sendEvents(response, events);
  });
  const events = await all(await new Client({ url, apiKey: "" }).stream("r"));
  assert.deepEqual(events, [reset, delta, reset, { ...reset, type: "end", status: "cancelled" }]);
});

test("a timeline goes on after its last entry, and events of AG-UI that break off are an error", async (context) => {
  const url = await served(context, (request, response) => {
    const after = request.headers["last-event-id"];
    if (request.method === "POST") sendEvents(response, [{ data: { type: "RUN_STARTED" } }]);
    else if (after) sendEvents(response, [{ event: "outcome", id: "end", data: { after } }]);
    else sendEvents(response, [{ event: "timeline", id: "1", data: { event: "admitted" } }]);
  });
  const client = new Client({ url, apiKey: "" });
  assert.deepEqual(await all(client.events("r")), [
    { type: "timeline", happening: { event: "admitted" } },
    { type: "outcome", outcome: { after: "1" } },
  ]);

  const events = client.agUi("w", agUiInput);
  assert.deepEqual((await events.next()).value, { type: "RUN_STARTED" });
  assert.equal((await refusal(events.next())).code, "GATEWAY_UNREACHABLE");
});
