- name: a risky change is reviewed in depth
  input_file: input.json
  stubs_file: stubs.yaml
  expect:
    status: success
    result: {defects: [Line 18 accepts an expired session.], mergeable: false, in_depth: true}

- name: a small and safe change gets a quick look
  input: {commit: 0c55e19, lines_changed: 2, diff: "-Wellcome\n+Welcome\n"}
  stubs_file: stubs.yaml
  stubs:
    risk-rater: {output: {risky: false}}
  expect: {status: success, result: {defects: [], mergeable: true, in_depth: false}}

- name: a large change is reviewed in depth whatever the model says
  input: {commit: 93aa7f2, lines_changed: 640, diff: "-Wellcome\n+Welcome\n"}
  stubs_file: stubs.yaml
  stubs:
    risk-rater: {output: {risky: false}}
  expect: {status: success, result.in_depth: true}

- name: without one of the hostile reviews there is no ruling
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    as-attacker: {error: {code: MODEL_REFUSED, message: Declined.}}
  expect: {status: failure, errors.0.code: MODEL_REFUSED, result: null}
