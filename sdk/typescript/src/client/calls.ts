// Requests as plain data, before they are sent.

import { randomUUID } from "node:crypto";

import { encode } from "../json.js";
import type { StartOptions, WorkflowFilter } from "./options.js";

export type Query = Record<string, string | string[] | number | boolean | undefined>;

export interface Call {
  method: "GET" | "POST" | "PUT" | "DELETE";
  path: string;
  /** Whether a second one has the effect of the first alone, and an answer as true. */
  isRepeatable: boolean;
  query?: Query;
  headers?: Record<string, string | undefined>;
  body?: string;
  visitor?: string | undefined;
  signal?: AbortSignal | undefined;
}

/** A path whose every `${}` is one id. */
export function route(parts: TemplateStringsArray, ...ids: string[]): string {
  return String.raw(parts, ...ids.map(segment));
}

export function get(path: string, query?: Query): Call {
  return { method: "GET", path, query, isRepeatable: true };
}

/** A change that may be sent until it is answered. */
export function repeatable(method: Call["method"], path: string, fields?: object): Call {
  return { method, path, body: fields && encode(fields, "request"), isRepeatable: true };
}

/** A change that is not sent again once it may have arrived. */
export function atMostOnce(method: Call["method"], path: string, fields?: object): Call {
  return { ...repeatable(method, path, fields), isRepeatable: false };
}

export function trigger(workflowId: string, input: unknown, options: StartOptions): Call {
  return {
    ...repeatable("POST", route`/v1/workflows/${workflowId}/runs`),
    query: {
      version: options.version,
      correlation_id: options.correlationId,
      label: pairs(options.labels),
      priority: options.priority,
    },
    headers: {
      // Fetch sends each character of a header as one byte.
      "Idempotency-Key": Buffer.from(options.key ?? randomUUID()).toString("latin1"),
      traceparent: options.traceparent,
    },
    body: encode(input ?? {}, "input"),
    visitor: options.visitor,
  };
}

export function ofWorkflow({ workflowId, labels }: WorkflowFilter): Query {
  return { workflow_id: workflowId, label: pairs(labels) };
}

export function pairs(labels: Record<string, string> = {}): string[] {
  return Object.entries(labels).map(([name, value]) => `${name}=${value}`);
}

function segment(id: string): string {
  // These would lead to another route, however they were encoded.
  if (["", ".", ".."].includes(id)) throw new TypeError(`"${id}" is not an id`);
  return encodeURIComponent(id);
}
