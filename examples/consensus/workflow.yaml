workflow_id: deploy-review
name: Deploy review
version: 1.0.0
domain: engineering
purpose: Clear a change for deployment when two of three independent reviewers approve it.

trigger_type: api-call
trigger_source: the release pipeline
input_contract: {change_id: string, summary: string}
validation_rules: ["len(input.summary) > 0"]

agent_roles:
  security-reviewer:
    model: default
    instructions: You review changes for security. Approve a safe change. Reject an unsafe one.
    temperature: 0
    prompt: &change "Change: {{ input.summary }}"
    max_output_tokens: 200
    output_schema: &ballot
      type: object
      required: [vote]
      additionalProperties: false
      properties:
        vote: {type: string, enum: [approve, reject, abstain]}
        reason: {type: string, maxLength: 120}
  reliability-reviewer:
    model: default
    instructions: You review changes for reliability. Approve a change that can be rolled back. Reject any other.
    temperature: 0
    prompt: *change
    max_output_tokens: 200
    output_schema: *ballot
  test-reviewer:
    model: default
    instructions: You review changes for testing. Approve a tested change. Reject an untested one.
    temperature: 0
    prompt: *change
    max_output_tokens: 200
    output_schema: *ballot

execution_pattern:
  primary: consensus
  voters:
    - agent_role: security-reviewer
    - agent_role: reliability-reviewer
    - agent_role: test-reviewer
  quorum: {required: 2, of_total: 3}
  voting_function: majority
  on_quorum_failure: abort
  timeout_ms: 180000

output_contract:
  result_schema: {decision: string, votes: object}
  emitted_events:
    - {subject: release.change.cleared, data: {change_id: input.change_id}}

idempotency_strategy: {key: input.change_id}
retry_policy: {max_attempts: 3, backoff: {kind: exponential, base_ms: 200}}
error_policy: {}
side_effects: []
tool_dependencies: {}
approval_requirements: []
observability_signals: [execution_pattern]
security_scope: [changes]
