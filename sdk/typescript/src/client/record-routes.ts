import type {
  Graph,
  History,
  Labels,
  ModelCall,
  Promotion,
  RecordedCase,
  Run,
  RunScores,
  RunSteps,
  RunSummary,
  StepDetail,
  Trace,
  VersionScores,
} from "../types.js";
import { get, ofWorkflow, pairs, repeatable, route } from "./calls.js";
import { InboxRoutes } from "./inbox-routes.js";
import type {
  Period,
  Rating,
  RunFilter,
  StepFilter,
  TimelineOptions,
  VersionOptions,
  VisitorOptions,
} from "./options.js";

/** What runs have done, and what people and scorers thought of it. */
export abstract class RecordRoutes extends InboxRoutes {
  /** The runs that match, newest first. */
  runs(filter: RunFilter = {}): AsyncGenerator<RunSummary, void> {
    const { status, version, correlationId, since, until, awaitsReview } = filter;
    const query = { status, version, correlation_id: correlationId, since, until, awaits_review: awaitsReview };
    return this.transport.pages(get("/v1/runs", { ...ofWorkflow(filter), ...query }), "runs");
  }

  /** A run's timeline, and its outcome or what it waits for. */
  async get(runId: string, { timeline, timelineOffset }: TimelineOptions = {}): Promise<Run> {
    const query = { format: "quorate", timeline, timeline_offset: timelineOffset };
    return this.transport.json(get(route`/v1/runs/${runId}`, query));
  }

  /** The graph of a run's plan. */
  async graph(runId: string): Promise<Graph> {
    return this.transport.json(get(route`/v1/runs/${runId}/graph`));
  }

  /** The steps and barriers that a run has reached, without their inputs and outputs. */
  async steps(runId: string, { stepId, state, search, offset, limit }: StepFilter = {}): Promise<RunSteps> {
    return this.transport.json(get(route`/v1/runs/${runId}/steps`, { step_id: stepId, state, search, offset, limit }));
  }

  /** One step, with its input and output. Its name is its id, and then any round or item, as in `draft@2`. */
  async step(runId: string, name: string): Promise<StepDetail> {
    return this.transport.json(get(route`/v1/runs/${runId}/steps/${name}`));
  }

  /** A run's times, counts and codes, with no input, output or message. */
  async trace(runId: string): Promise<Trace> {
    return this.transport.json(get(route`/v1/runs/${runId}/trace`, { format: "quorate" }));
  }

  /** A run's calls to models, oldest first. There are none if its contract keeps no transcripts. */
  transcript(runId: string, filter: { step?: string } = {}): AsyncGenerator<ModelCall, void> {
    return this.transport.pages(get(route`/v1/runs/${runId}/transcript`, { step: filter.step }), "calls");
  }

  /** A conversation's turns, oldest first, with those that are open. */
  async conversation(
    workflowId: string,
    conversationId: string,
    { visitor, version, labels }: VisitorOptions & VersionOptions & { labels?: Labels } = {},
  ): Promise<History> {
    const path = route`/v1/workflows/${workflowId}/conversations/${conversationId}`;
    return this.transport.json({ ...get(path, { version, label: pairs(labels) }), visitor });
  }

  /** The whole conversation that a run is a turn of, whoever its visitor is. */
  async conversationOf(runId: string): Promise<History> {
    return this.transport.json(get(route`/v1/runs/${runId}/conversation`));
  }

  /** An ended run as a case that expects its status and result. */
  async asCase(runId: string): Promise<RecordedCase> {
    return this.transport.json(get(route`/v1/runs/${runId}/case`));
  }

  /** A contract that repeats the plan or the tool calls of a successful run. Nothing is deployed. */
  async promote(runId: string, { workflowId }: { workflowId?: string } = {}): Promise<Promotion> {
    return this.transport.json(repeatable("POST", route`/v1/runs/${runId}/promote`, { workflow_id: workflowId }));
  }

  /** A run's scores, its review and its latest feedback. */
  async scores(runId: string): Promise<RunScores> {
    return this.transport.json(get(route`/v1/runs/${runId}/scores`));
  }

  /** The sums of a workflow's scores, feedback and reviews, for each version, the highest first. */
  async workflowScores(workflowId: string, filter: Period & { labels?: Labels } = {}): Promise<VersionScores[]> {
    const query = { label: pairs(filter.labels), since: filter.since, until: filter.until };
    return this.transport.field(get(route`/v1/workflows/${workflowId}/scores`, query), "versions");
  }

  /** The figures of each family that the run's contract names in `requires_observability_families`. */
  async families(runId: string): Promise<Record<string, Record<string, unknown> | null>> {
    return this.transport.json(get(route`/v1/runs/${runId}/families`));
  }

  /** Says what a user thought of an ended run's result. It replaces that user's earlier feedback. */
  async feedback(runId: string, rating: Rating, options: VisitorOptions & { comment?: string } = {}): Promise<void> {
    const call = repeatable("POST", route`/v1/runs/${runId}/feedback`, { rating, comment: options.comment });
    return this.transport.perform({ ...call, visitor: options.visitor });
  }

  /** Gives an ended run its review, which scorers are compared with. It replaces any earlier one. */
  async review(runId: string, rating: Rating, { comment }: { comment?: string } = {}): Promise<void> {
    return this.transport.perform(repeatable("POST", route`/v1/runs/${runId}/review`, { rating, comment }));
  }
}
