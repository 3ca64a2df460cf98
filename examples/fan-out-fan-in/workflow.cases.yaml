- name: three analyses become one recommendation
  input_file: input.json
  stubs_file: stubs.yaml
  expect:
    status: success
    result: {recommendation: trial, summary: One plant and 12% late orders.}
    execution_context.parallel_task_count: 3

- name: the adviser sees a high risk
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    finance-analyst: {output: {risk: high, finding: Two loans are overdue.}}
  expect: {status: success, result.recommendation: decline}

- name: a missing analysis makes the advice partial
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    delivery-analyst: {error: {code: MODEL_REFUSED}}
  expect:
    status: partial
    result.summary: The delivery analysis is missing.
    execution_context.partial_failure_count: 1

- name: the run fails when the adviser does
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    procurement-adviser: {error: {code: OUTPUT_TRUNCATED}}
  expect: {status: failure, errors.0.code: OUTPUT_TRUNCATED}
