workflow_id: transfer
version: 1.0.0
tool_dependencies:
  pay:
    http: {url: "http://shop.test/transfers"}
    effect: write
    approvers: [finance-team]
    output_schema: {receipt: string}
side_effects: [pay]
security_scope: [shop.test]
execution_pattern:
  primary: sequential
  steps:
    - {step_id: send, step_type: deterministic, function_ref: pay}
