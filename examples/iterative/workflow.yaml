workflow_id: incident-diagnosis
name: Incident diagnosis
version: 1.0.0
domain: operations
purpose: Refine a hypothesis about an incident until it explains the evidence.

trigger_type: event
trigger_source: ops.incident.opened
input_contract: {incident_id: string, symptom: string, log_lines: "string[]"}
validation_rules: ["len(input.log_lines) > 0"]

agent_roles:
  incident-investigator:
    model: default
    instructions: >-
      You find the cause of an incident. Test your last hypothesis against every log line, then keep or replace it.
      `confidence` is the share of the lines that your cause explains.
    prompt: |-
      Symptom: {{ input.symptom }}
      {% for line in input.log_lines %}{{ line }}
      {% endfor %}{% if output %}Your last hypothesis: {{ output.cause }}{% endif %}
    output_schema: &diagnosis
      type: object
      required: [cause, confidence]
      properties:
        cause: {type: string}
        confidence: {type: number, minimum: 0, maximum: 1}

execution_pattern:
  primary: iterative
  loop_agent_role: incident-investigator
  convergence_condition: output.confidence >= 0.85
  max_iterations: 4
  on_max_iterations_exceeded: escalate

output_contract:
  result_schema: *diagnosis

idempotency_strategy: {key: input.incident_id}
retry_policy: {max_attempts: 3, backoff: {kind: exponential, base_ms: 200}}
error_policy: {escalate_to: on-call}
side_effects: []
tool_dependencies: {}
approval_requirements: []
observability_signals: [execution_pattern]
security_scope: [logs]
