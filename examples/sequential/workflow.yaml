workflow_id: refund-request
name: Refund request
version: 1.0.0
domain: commerce
purpose: Decide a refund request and draft the reply to the customer.

trigger_type: event
trigger_source: shop.refund.requested
input_contract: {order_id: string, amount: number, reason: string}
validation_rules: ["input.amount > 0"]

agent_roles:
  refund-assessor:
    model: default
    instructions: >-
      You decide refund requests for a web shop. Refund goods that arrived damaged, wrong or not at all.
      Do not refund goods that the customer damaged.
    prompt: "Amount: {{ input.amount }} EUR. The customer writes: {{ input.reason }}"
    output_schema: {refund: boolean, grounds: string}
  reply-writer:
    model: default
    instructions: You write replies to customers, in two plain sentences. Promise nothing beyond the decision.
    prompt: >-
      The refund for order {{ input.order_id }} is {{ "granted" if assess.refund else "declined" }}.
      Grounds: {{ assess.grounds }}
    output_schema: {message: string}

execution_pattern:
  primary: sequential
  steps:
    - {step_id: assess, step_type: agent-driven, agent_role: refund-assessor}
    - {step_id: reply, step_type: agent-driven, agent_role: reply-writer}
    - step_id: record
      step_type: deterministic
      transform: set
      settings:
        fields:
          order_id: input.order_id
          refund: assess.refund
          amount: if(assess.refund, input.amount, 0)

output_contract:
  result_schema: {order_id: string, refund: boolean, amount: number, message: string}
  emitted_events:
    - {subject: shop.refund.approved, when: result.refund}

idempotency_strategy: {key: input.order_id}
retry_policy: {max_attempts: 3, backoff: {kind: exponential, base_ms: 200}}
error_policy: {}
side_effects: []
tool_dependencies: {}
approval_requirements: []
observability_signals: [execution_pattern]
security_scope: [orders]
