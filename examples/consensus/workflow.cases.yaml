- name: two approvals decide without the third
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    test-reviewer: {delay_ms: 60000, output: {vote: reject}}
  expect:
    status: success
    result:
      decision: approve
      votes: {security-reviewer: approve, reliability-reviewer: approve, test-reviewer: null}
    execution_context.quorum_achieved: 2-of-3

- name: a failed reviewer does not stop the vote
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    security-reviewer: {error: {code: MODEL_REFUSED}}
  expect:
    status: success
    result:
      decision: approve
      votes: {security-reviewer: null, reliability-reviewer: approve, test-reviewer: approve}

- name: two rejections stop the change
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    security-reviewer: {output: {vote: reject}}
    reliability-reviewer: {output: {vote: reject}}
  expect: {status: failure}
  error: QUORUM_NOT_ACHIEVED

- name: an abstention counts for nobody
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    security-reviewer: {output: {vote: abstain}}
    test-reviewer: {output: {vote: reject}}
  expect: {status: failure}
  error: QUORUM_NOT_ACHIEVED
