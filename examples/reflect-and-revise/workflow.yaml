workflow_id: release-notes
name: Release notes
version: 1.0.0
domain: product
purpose: Write release notes for customers, and revise them until an editor is content.

trigger_type: human-command
trigger_source: the release manager
input_contract: {release: string, changes: "string[]"}
validation_rules: ["len(input.changes) > 0"]

agent_roles:
  notes-writer:
    model: default
    instructions: You write release notes for customers. Cover every change, say what it means for them, and add nothing.
    prompt: |-
      Changes in {{ input.release }}: {{ input.changes }}
      {% if previous.candidate %}Your last draft: {{ previous.candidate.notes }}
      The editor asks: {{ previous.feedback }}{% endif %}
    output_schema: {notes: string}
  notes-editor:
    model: default
    instructions: >-
      You edit release notes. Score them from 0 to 1 for being complete, accurate and free of jargon.
      In `feedback`, name the one change that would help most.
    prompt: |-
      Changes: {{ input.changes }}
      Draft: {{ previous.candidate.notes }}
    output_schema:
      type: object
      required: [score, feedback]
      properties:
        score: {type: number, minimum: 0, maximum: 1}
        feedback: {type: string}

execution_pattern:
  primary: reflect-and-revise
  producer_agent_role: notes-writer
  critic_agent_role: notes-editor
  quality_threshold: {metric: score, minimum: 0.8}
  critique_output_field: feedback
  max_iterations: 3
  on_threshold_not_met: accept-last

output_contract:
  result_schema: {notes: string}

idempotency_strategy: {key: input.release}
retry_policy: {max_attempts: 3, backoff: {kind: exponential, base_ms: 200}}
error_policy: {}
side_effects: []
tool_dependencies: {}
approval_requirements: []
observability_signals: [execution_pattern]
security_scope: [changelog]
