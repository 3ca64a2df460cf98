workflow_id: research-desk
name: Research desk
version: 1.0.0
domain: strategy
purpose: Answer a question from claims that were researched from several angles and survived sceptics.
workflow_class: decision-support
composition_notes: A plan is expanded into research, and each claim then goes to a vote of its own.

trigger_type: api-call
trigger_source: the strategy portal
input_contract: {request_id: string, question: string}
validation_rules: ["len(input.question) >= 10"]

agent_roles:
  desk-planner:
    instructions: >-
      Split the question into angles that can be researched apart, one subgoal each. One of them must look for
      evidence against the obvious answer. Make no subgoal that only sums up the others.
    prompt: "{{ input.question }}"
  desk-researcher:
    instructions: >-
      Researches one angle on the web. Give up to five claims, each with the address of its source and the words
      there that support it. Leave out what you cannot quote.
    tools: [search-web]
    output_schema:
      type: object
      required: [claims]
      properties:
        claims:
          type: array
          maxItems: 5
          items:
            type: object
            required: [claim, source, quote]
            properties: {claim: {type: string}, source: {type: string}, quote: {type: string}}
  desk-sceptic:
    instructions: >-
      Approve only if the quote by itself supports the whole claim. Reject a claim that widens its scope, changes a
      figure, or turns an opinion into a fact.
    prompt: "{{ finding }}"
  desk-editor:
    instructions: >-
      Answer the question from these claims alone, and say what they leave open. Rank the claims that you used,
      the most decisive first. If there are none, say that the question is unanswered.
    prompt: "Question: {{ input.question }}\nClaims: {{ previous }}"
    output_schema: &report {answer: string, ranked_claims: "string[]"}

tool_dependencies:
  search-web:
    description: Finds pages, and gives the address and an excerpt of each.
    http: {method: GET, url: "https://search.example.com/v1/pages"}
    effect: read
    input_schema: {query: string}

budget: {invocations: 200}

execution_pattern:
  primary: sequential
  steps:
    - step_id: angles
      execution_pattern:
        primary: plan
        planner_agent_role: desk-planner
        roles: [desk-researcher]
        max_subgoals_per_wave: 5
    - step_id: research
      execution_pattern: {primary: expand}
    - step_id: checked
      for_each: unseen(flatten(pluck(values(research), 'claims')), [], ['claim'])
      execution_pattern:
        primary: verify
        voters: [{agent_role: desk-sceptic, count: 3}]
    # A claim whose sceptics failed is left out too, and the run is then partial.
    - {step_id: upheld, step_type: deterministic, transform: filter, settings: {keep: "coalesce(item.verified, false)"}}
    - {step_id: report, step_type: agent-driven, agent_role: desk-editor, with: "pluck(upheld, 'finding')"}

output_contract:
  result_schema: *report

idempotency_strategy: {key: input.request_id}
retry_policy: {max_attempts: 3, backoff: {kind: exponential, base_ms: 200}}
error_policy: {}
side_effects: []
observability_signals: [execution_pattern]
security_scope: [search.example.com]
approval_requirements: []
