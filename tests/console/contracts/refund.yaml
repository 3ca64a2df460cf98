# As in transfer.yaml, the write is left in doubt. Here its reply has a schema, and only one team may settle it.
workflow_id: refund
tool_dependencies:
  send-money:
    http: {url: "http://bank.test/refunds"}
    effect: write
    approvers: [finance-team]
    output_schema:
      type: object
      required: [receipt]
      properties:
        receipt: {type: string, description: "<img src=x onerror=alert(1)><b>From the bank</b>"}
side_effects: [send-money]
execution_pattern:
  primary: sequential
  steps:
    - {step_id: send, step_type: deterministic, function_ref: send-money}
