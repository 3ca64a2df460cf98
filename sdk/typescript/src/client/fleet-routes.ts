import type { Action, ApiKey, Caller, Cap, Erasure, Fleet, UsageReport, Workflow } from "../types.js";
import { atMostOnce, type Call, get, ofWorkflow, repeatable, route } from "./calls.js";
import type { ActionFilter, CapName, CapOptions, EraseOptions, KeyOptions, UsageFilter } from "./options.js";
import { csv } from "./responses.js";
import { POLL_MS } from "./waiting.js";
import { WorkflowRoutes } from "./workflow-routes.js";

/** Operating a fleet. */
export abstract class FleetRoutes extends WorkflowRoutes {
  /** Whose key this is, and what it allows. */
  async me(): Promise<Caller> {
    return this.transport.json(get("/v1/me"));
  }

  /** The workers that are there, and what is queued for them. */
  async fleet(): Promise<Fleet> {
    return this.transport.json(get("/v1/fleet"));
  }

  /** Holds every workflow's steps. */
  async pauseAll(): Promise<Workflow[]> {
    return this.transport.field(repeatable("POST", "/v1/fleet/pause"), "workflows");
  }

  /** Lets every workflow go on. */
  async resumeAll(): Promise<Workflow[]> {
    return this.transport.field(repeatable("POST", "/v1/fleet/resume"), "workflows");
  }

  /** Who has done what, newest first. */
  actions({ by, action, target, since, until }: ActionFilter = {}): AsyncGenerator<Action, void> {
    return this.transport.pages(get("/v1/actions", { by, action, target, since, until }), "actions");
  }

  /** The keys and tokens, without their secrets. */
  async keys(): Promise<ApiKey[]> {
    return this.transport.field(get("/v1/keys"), "keys");
  }

  /** Makes a key or a token. Only this answer has its secret, in `key`. */
  async createKey(owner: string, options: KeyOptions = {}): Promise<ApiKey & { key: string }> {
    const { requestsPerMinute, ...others } = options;
    const fields = { ...others, owner, requests_per_minute: requestsPerMinute };
    return this.transport.json(atMostOnce("POST", "/v1/keys", fields));
  }

  /** Makes a key useless, from its next request on. */
  async revokeKey(id: string): Promise<ApiKey> {
    return this.transport.json(repeatable("DELETE", route`/v1/keys/${id}`));
  }

  /** The caps on cost, and what has been spent under each. */
  async caps(): Promise<Cap[]> {
    return this.transport.field(get("/v1/caps"), "caps");
  }

  /** Sets a cap, and returns them all. */
  async setCap({ of, name, per, cap, action }: CapOptions): Promise<Cap[]> {
    return this.transport.field(repeatable("PUT", "/v1/caps", { of, name, per, cap, action }), "caps");
  }

  /** Removes a cap, and returns the others. */
  async unsetCap({ of, name, per }: CapName): Promise<Cap[]> {
    return this.transport.field({ ...atMostOnce("DELETE", "/v1/caps"), query: { of, name, per } }, "caps");
  }

  /** The settings that the fleet stores. */
  async settings(): Promise<Record<string, string>> {
    return this.transport.field(get("/v1/settings"), "settings");
  }

  /** Changes a setting, and returns them all. */
  async setSetting(name: string, value: string): Promise<Record<string, string>> {
    return this.transport.field(repeatable("PUT", route`/v1/settings/${name}`, { value }), "settings");
  }

  /** Gives a setting its default again, and returns them all. */
  async unsetSetting(name: string): Promise<Record<string, string>> {
    return this.transport.field(atMostOnce("DELETE", route`/v1/settings/${name}`), "settings");
  }

  /** Tokens, calls and cost. */
  async usage(filter: UsageFilter = {}): Promise<UsageReport> {
    return this.transport.json(usageCall(filter, "json"));
  }

  /** The rows of `usage`, as CSV. */
  async usageCsv(filter: UsageFilter = {}): Promise<string> {
    return this.transport.send(usageCall(filter, "csv"), csv);
  }

  /** Lists the runs that have some labels or ids and, with `confirm`, erases them. */
  async erase({ labels, runIds, confirm, timeoutMs = POLL_MS }: EraseOptions): Promise<Erasure> {
    const fields = { labels, run_ids: runIds, confirm, timeout: Math.ceil(timeoutMs / 1000) };
    return this.transport.json((confirm ? atMostOnce : repeatable)("POST", "/v1/erasures", fields));
  }

  /** Erases all that agents remember under a namespace, and returns how many entries that was. */
  async forget(namespace: unknown): Promise<number> {
    return this.transport.field(atMostOnce("POST", "/v1/memory/forget", { namespace }), "forgotten");
  }
}

function usageCall(filter: UsageFilter, format: "json" | "csv"): Call {
  const { by, since, until } = filter;
  return get("/v1/usage", { ...ofWorkflow(filter), by: by?.join(","), since, until, format });
}
