// What the tests of the protocol call. A step that waits does so until `open` is called with its input.

import { EventEmitter, once } from "node:events";

import { RunnableLambda } from "@langchain/core/runnables";
import { type ReportedUsage, serve, step, type StepContext, StepError } from "quorate";

const doors = new EventEmitter();
const forever = () => new Promise(() => undefined);

step("open", async (door: string) => Promise.resolve(doors.emit(door)));

step(
  "wait",
  async (door: string) => {
    await once(doors, door);
    return door;
  },
  { description: "Waits.", inputSchema: { type: "string" } },
);

step("clean_up", async (door: string, { signal, streamText }) => {
  await once(signal, "abort");
  streamText("aborted");
  await once(doors, door);
  signal.throwIfAborted();
});

const FAULTS: Record<string, (context: StepContext) => unknown> = {
  throw: () => {
    throw new RangeError("card 4111");
  },
  rejection: () => {
    void Promise.reject(new RangeError("card 4111"));
    return forever();
  },
  timer: () => {
    setImmediate(() => {
      throw new RangeError("card 4111");
    });
    return forever();
  },
  large: () => "ü".repeat(16 * 1024 * 1024),
  deep: () => JSON.parse("[".repeat(127) + "]".repeat(127)) as unknown,
  key: () => ({ "\ud83e": 1 }),
  code: () => {
    throw new StepError("odd", { code: 7, retry: "yes" } as never);
  },
  tokens: ({ reportUsage }) => {
    reportUsage({ inputTokens: -1, outputTokens: 0 });
  },
};

step("fail", async (fault: string, context) => await FAULTS[fault]?.(context));

step("throw_on_abort", async (_, { signal }) => {
  signal.addEventListener("abort", () => {
    throw new RangeError("card 4111");
  });
  await once(doors, "after abort");
});

let earlier: StepContext | undefined;

step("report", ({ texts, usage }: { texts: string[]; usage?: ReportedUsage }, context) => {
  earlier?.streamText("late");
  earlier = context;
  texts.forEach(context.streamText);
  if (usage) context.reportUsage(usage);
  return "done";
});

step("invoked", { invoke: (...given: unknown[]) => given });

step(
  "runnable",
  RunnableLambda.from(async () => {
    await forever();
  }),
);

await serve();
