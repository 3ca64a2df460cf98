import { encode } from "../json.js";
import type { Contract, Deployment, Workflow, WorkflowGraph } from "../types.js";
import { atMostOnce, get, repeatable, route } from "./calls.js";
import type { DeployOptions, VersionOptions } from "./options.js";
import type { Transport } from "./transport.js";

/** Deploying workflows, and choosing which of their versions run. */
export abstract class WorkflowRoutes {
  constructor(protected readonly transport: Transport) {}

  /** Deploys a contract, given as data or as YAML. The gateway checks it, and its error lists the faults. */
  async deploy(contract: Contract | string, options: DeployOptions = {}): Promise<Deployment> {
    const content =
      typeof contract === "string"
        ? { body: contract, headers: { "Content-Type": "application/yaml" } }
        : { body: encode(contract, "contract") };
    const { draft, alias, canary, withdrawOn } = options;
    const query = { draft, alias, canary, withdraw_on: withdrawOn };
    return this.transport.json({ ...repeatable("POST", "/v1/workflows"), query, ...content });
  }

  /** All that are deployed. */
  async workflows(): Promise<Workflow[]> {
    return this.transport.field(get("/v1/workflows"), "workflows");
  }

  /** A workflow's versions, its aliases and its canary. */
  async workflow(workflowId: string): Promise<Workflow> {
    return this.transport.json(get(route`/v1/workflows/${workflowId}`));
  }

  /** A version's graph, and what it takes to start it. */
  async workflowGraph(workflowId: string, { version }: VersionOptions = {}): Promise<WorkflowGraph> {
    return this.transport.json(get(route`/v1/workflows/${workflowId}/graph`, { version }));
  }

  /** Holds a workflow's steps. */
  async pause(workflowId: string): Promise<Workflow> {
    return this.transport.json(repeatable("POST", route`/v1/workflows/${workflowId}/pause`));
  }

  /** Lets a paused workflow go on. */
  async resume(workflowId: string): Promise<Workflow> {
    return this.transport.json(repeatable("POST", route`/v1/workflows/${workflowId}/resume`));
  }

  /** Points new runs at the version `to`, or else at the one before the current one. */
  async rollBack(workflowId: string, { to }: { to?: string } = {}): Promise<Workflow> {
    return this.transport.json(atMostOnce("POST", route`/v1/workflows/${workflowId}/rollback`, { to }));
  }

  /** Points a name at a version. */
  async setAlias(workflowId: string, alias: string, version: string): Promise<void> {
    return this.transport.perform(repeatable("POST", route`/v1/workflows/${workflowId}/aliases/${alias}`, { version }));
  }
}
