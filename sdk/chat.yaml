# What both SDKs' tests stream. It is a release, since a token starts no draft.
workflow_id: chat
version: 1.0.0
name: Chat
domain: support
purpose: Think in private, and answer in public. The model of fleet.py answers with its prompt.
trigger_type: api-call
trigger_source: api
input_contract: {text: string}
validation_rules: []
agent_roles:
  thinker: {instructions: Think., prompt: notes, stream: true}
  writer: {instructions: "Answer from {{ previous }}.", prompt: "{{ input.text }}", stream: true}
tool_dependencies: {}
side_effects: []
approval_requirements: none
execution_pattern:
  primary: sequential
  steps:
    - {step_id: think, step_type: agent-driven, agent_role: thinker}
    - {step_id: answer, step_type: agent-driven, agent_role: writer, public: true}
    - step_id: wrap
      step_type: deterministic
      transform: schema-validate
      with: {answer: previous}
      settings: {schema: {answer: string}}
output_contract:
  result_schema: {answer: string}
idempotency_strategy: {}
retry_policy: {}
error_policy: {}
observability_signals: [execution_pattern]
security_scope: []
