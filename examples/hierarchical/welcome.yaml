workflow_id: merchant-welcome
name: Merchant welcome
version: 1.0.0
domain: payments
purpose: Draft a welcome message and hand it to the mailer.

trigger_type: api-call
trigger_source: merchant-onboarding
input_contract: {merchant_id: string, plan: string}
validation_rules: []

agent_roles:
  welcome-writer:
    model: default
    instructions: You welcome new merchants in two plain sentences. Name their plan, and quote no prices.
    prompt: "The plan is {{ input.plan }}."
    output_schema: {message: string}

execution_pattern:
  primary: sequential
  steps:
    - {step_id: write-welcome, step_type: agent-driven, agent_role: welcome-writer}
    - step_id: send-welcome
      step_type: deterministic
      transform: publish-event
      with: {merchant_id: input.merchant_id, message: write-welcome.message}
      settings: {subject: mail.merchant.welcome}

output_contract:
  result_schema: {merchant_id: string, message: string}

idempotency_strategy: {}
retry_policy: {max_attempts: 3, backoff: {kind: exponential, base_ms: 200}}
error_policy: {}
side_effects: [mail.merchant.welcome]
tool_dependencies: {}
approval_requirements: []
observability_signals: [execution_pattern]
security_scope: [mailer]
