workflow_id: merchant-onboarding
name: Merchant onboarding
version: 1.0.0
domain: payments
purpose: Screen a new merchant, choose its plan, and welcome it.
composition_notes: Screening is conditional. The other two children are sequential.

trigger_type: event
trigger_source: payments.merchant.applied
input_contract: {merchant_id: string, business: string, monthly_volume: number}
validation_rules: ["input.monthly_volume >= 0"]

agent_roles: []

execution_pattern:
  primary: hierarchical
  sub_workflows:
    - {workflow_id: merchant-screening, phase: pre-execution, wait_for: completion}
    - workflow_id: merchant-plan
      phase: execution
      wait_for: completion
      with: {monthly_volume: input.monthly_volume, risk: merchant-screening.risk}
    - workflow_id: merchant-welcome
      phase: post-execution
      wait_for: none
      with: {merchant_id: input.merchant_id, plan: merchant-plan.plan}

output_contract:
  result_schema:
    merchant-screening: {risk: string}
    merchant-plan: {plan: string, payout_days: integer}

idempotency_strategy: {key: input.merchant_id}
retry_policy: {max_attempts: 3, backoff: {kind: exponential, base_ms: 200}}
error_policy: {}
side_effects: []
tool_dependencies: {}
approval_requirements: []
observability_signals: [execution_pattern]
security_scope: [merchants]
