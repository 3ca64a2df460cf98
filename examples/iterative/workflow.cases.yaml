- name: the third hypothesis holds
  input_file: input.json
  stubs_file: stubs.yaml
  expect:
    status: success
    result: {cause: Checkout 4.12 leaves transactions open., confidence: 0.95}
    execution_context.iterations_used: 3

- name: converging in the last round is a success
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    incident-investigator:
      - &unsure {output: {cause: The database is overloaded., confidence: 0.4}}
      - *unsure
      - *unsure
      - output: {cause: The connection pool is exhausted., confidence: 0.85}
  expect: {status: success, result.confidence: 0.85, execution_context.iterations_used: 4}

- name: no convergence is escalated
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    incident-investigator: {output: {cause: The database is overloaded., confidence: 0.4}}
  expect: {status: escalated, escalation.target: on-call, execution_context.iterations_used: 4}

- name: an incident without logs starts no run
  input: {incident_id: INC-772, symptom: Search is slow., log_lines: []}
  expect: {status: refused, errors.0.code: VALIDATION_RULE_FAILED}
