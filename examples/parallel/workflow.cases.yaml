- name: every check reports
  input_file: input.json
  stubs_file: stubs.yaml
  expect:
    status: success
    result:
      banned-goods: {passed: true}
      health-claims: {passed: false, evidence: Cures joint pain within a week.}
      contact-details: {passed: true}
    execution_context.parallel_task_count: 3
    execution_context.partial_failure_count: 0

- name: one failed check makes the run partial
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    contact-details: {error: {code: MODEL_REFUSED}}
  expect:
    status: partial
    result.banned-goods: {passed: true}
    result.contact-details: null
    execution_context.partial_failure_count: 1

- name: the run fails when no check succeeds
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    banned-goods: {error: {code: MODEL_UNAUTHORISED}}
    health-claims: {error: {code: MODEL_UNAUTHORISED}}
    contact-details: {error: {code: MODEL_UNAUTHORISED}}
  expect: {status: failure}
  error: MODEL_UNAUTHORISED
