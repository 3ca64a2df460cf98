workflow_id: metric-inquiry
name: Metric inquiry
version: 1.0.0
domain: analytics
purpose: Find out why a metric moved, with each round of queries chosen from the results of the last.
workflow_class: decision-support

trigger_type: human-command
trigger_source: an analyst
input_contract: {inquiry_id: string, metric: string, question: string}
validation_rules: []

agent_roles:
  inquiry-planner:
    instructions: >-
      Find out why the metric moved. Break it down first, then follow up only the segment that stands out. A result
      that is null has failed. You are done when the results show a cause, or no query is left that could.
    prompt: "{{ input.metric }}: {{ input.question }}\nRound {{ previous.round }} of 4. Results: {{ previous.goal_state }}"
  segment-analyst:
    # The planner is shown the start of these instructions.
    instructions: >-
      Compares the results of the subgoals that it depends on, and says what they show. It quotes their figures, and
      says so if they show nothing.
    output_schema: {reading: string}
  inquiry-reporter:
    instructions: Answer the question from these results alone. Tell what was measured from what you infer.
    prompt: "{{ input.question }}\nResults: {{ previous.goal_state }}"
    output_schema: &answer {cause: string, evidence: "string[]"}

tool_dependencies:
  break-down-metric:
    description: Gives a metric's change since last week, in per cent, for each platform, country or plan.
    http: {method: GET, url: "https://metrics.example.com/v1/changes"}
    effect: read
    input_schema: {metric: string, by: string}
  list-deployments:
    description: Lists what was deployed to a platform in the last two weeks.
    http: {method: GET, url: "https://deploys.example.com/v1/deployments"}
    effect: read
    input_schema: {platform: string}

budget: {invocations: 40}

execution_pattern:
  primary: goal
  planner_agent_role: inquiry-planner
  roles: [segment-analyst]
  tools: [break-down-metric, list-deployments]
  max_subgoals_per_wave: 5
  max_plan_rounds: 4
  on_max_iterations_exceeded: accept-last
  synthesizer_agent_role: inquiry-reporter

output_contract:
  result_schema: *answer

idempotency_strategy: {key: input.inquiry_id}
retry_policy: {max_attempts: 3, backoff: {kind: exponential, base_ms: 200}}
error_policy: {}
side_effects: []
observability_signals: [execution_pattern]
security_scope: [metrics.example.com, deploys.example.com]
approval_requirements: []
