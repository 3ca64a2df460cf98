# The tests put their own server's address in place of shop.test.
workflow_id: refund
version: 1.0.0
input_contract: {order_id: string, amount: number}
agent_roles:
  clerk: {instructions: Assess the refund., prompt: "{{ input.order_id }}", tools: [find-order], stream: true}
  reviewer: {instructions: Vote on the refund.}
tool_dependencies:
  find-order: {http: {url: "http://shop.test/orders"}, effect: read, input_schema: {order_id: string}}
security_scope: [shop.test]
approval_requirements:
  - {before: assess, when: input.amount > 5000, decision: block}
  - {before: assess, when: input.amount > 200}
execution_pattern:
  primary: sequential
  steps:
    - {step_id: assess, agent_role: clerk}
    - step_id: review
      execution_pattern:
        primary: consensus
        voters: [{agent_role: reviewer, count: 2}]
        quorum: {required: 2}
retry_policy: {max_attempts: 3, backoff: {kind: exponential, base_ms: 10}}
output_contract:
  emitted_events: [shop.refund.assessed, response_finalized]
  review_sample_rate: 1
