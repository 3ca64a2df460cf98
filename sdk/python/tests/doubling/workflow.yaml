workflow_id: doubling
input_contract: {number: integer}
tool_dependencies:
  double: {function: double, effect: pure}
execution_pattern:
  primary: sequential
  steps: [{step_id: work, step_type: deterministic, function_ref: double}]
