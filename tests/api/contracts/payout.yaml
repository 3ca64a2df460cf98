workflow_id: payout
version: 1.0.0
input_contract: {order_id: string, amount: number}
tool_dependencies:
  pay: {http: {url: "http://shop.test/payments"}, effect: write}
side_effects: [pay]
security_scope: [shop.test]
approval_requirements:
  - {before: send, when: input.amount > 200}
execution_pattern:
  primary: sequential
  steps:
    - {step_id: send, step_type: deterministic, function_ref: pay}
