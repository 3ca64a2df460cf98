# The tests put their own server's address in place of bank.test. It answers 500, which leaves the write in doubt.
workflow_id: transfer
tool_dependencies:
  send-money: {http: {url: "http://bank.test/transfers"}, effect: write}
side_effects: [send-money]
execution_pattern:
  primary: sequential
  steps:
    - {step_id: send, step_type: deterministic, function_ref: send-money}
