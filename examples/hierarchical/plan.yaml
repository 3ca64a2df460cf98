workflow_id: merchant-plan
name: Merchant plan
version: 1.0.0
domain: payments
purpose: Choose a merchant's plan and payout delay by fixed rules.

trigger_type: api-call
trigger_source: merchant-onboarding
input_contract: {monthly_volume: number, risk: string}
validation_rules: []

agent_roles: []

execution_pattern:
  primary: sequential
  steps:
    - step_id: choose-plan
      step_type: deterministic
      transform: lookup
      with: {plan: "if(input.monthly_volume >= 50000, 'volume', 'standard')"}
      settings: {key: input.risk, table: {low: 2, high: 14}, into: payout_days}

output_contract:
  result_schema: {plan: string, payout_days: integer}

idempotency_strategy: {}
retry_policy: {max_attempts: 3, backoff: {kind: exponential, base_ms: 200}}
error_policy: {}
side_effects: []
tool_dependencies: {}
approval_requirements: []
observability_signals: [execution_pattern]
security_scope: [merchants]
