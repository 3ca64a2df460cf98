workflow_id: shipping-quote
name: Shipping quote
version: 1.0.0
domain: logistics
purpose: Price a parcel in Python, and have a person approve a high quote before it is offered.
workflow_class: approval-gated

trigger_type: api-call
trigger_source: api
input_contract: {country: string, kilos: number}
validation_rules: ["input.kilos > 0"]

agent_roles: {}
tool_dependencies:
  # Unless it is stubbed, a worker needs `--functions steps.py`.
  price: {function: price_parcel, effect: pure, output_schema: {price: number}}

approval_requirements:
  - {before: offer, when: price.price > 100, timeout_ms: 86400000}

execution_pattern:
  primary: sequential
  steps:
    - {step_id: price, step_type: deterministic, function_ref: price}
    - step_id: offer
      step_type: deterministic
      transform: set
      settings: {fields: {country: input.country}}

output_contract:
  result_schema: {country: string, price: number}

idempotency_strategy: {}
retry_policy: {max_attempts: 3, backoff: {kind: exponential, base_ms: 200}}
error_policy: {}
side_effects: []
observability_signals: [execution_pattern, policy]
security_scope: [price_parcel]
