workflow_id: merchant-screening
name: Merchant screening
version: 1.0.0
domain: payments
purpose: Block prohibited businesses, and rate the risk of the others.

trigger_type: api-call
trigger_source: merchant-onboarding
input_contract: {business: string}
validation_rules: []

agent_roles:
  merchant-screener:
    model: default
    instructions: You screen merchants. Block gambling, weapons and unlicensed lending. Allow the rest.
    prompt: "{{ input.business }}"
    output_schema:
      type: object
      required: [decision]
      properties:
        decision: {type: string, enum: [allow, block]}
  chargeback-rater:
    model: default
    instructions: Rate the risk of chargebacks. It is high when customers pay long before delivery.
    prompt: "{{ input.business }}"
    output_schema: &rating
      type: object
      required: [risk]
      properties:
        risk: {type: string, enum: [low, high]}

execution_pattern:
  primary: conditional
  condition_source: merchant-screener
  branches:
    - {condition: allow, next_step: chargeback-rater}
    - {condition: block, next_step: dead-letter}

output_contract:
  result_schema: *rating

idempotency_strategy: {}
retry_policy: {max_attempts: 3, backoff: {kind: exponential, base_ms: 200}}
error_policy: {}
side_effects: []
tool_dependencies: {}
approval_requirements: []
observability_signals: [execution_pattern]
security_scope: [merchants]
