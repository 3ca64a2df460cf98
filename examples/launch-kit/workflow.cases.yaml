- name: an approved kit is published
  input_file: input.json
  stubs_file: stubs.yaml
  expect: {status: success, result.url: "https://www.example.com/launches/offline-mode"}

- name: a rejected kit is not
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    "approval:go-live": {output: reject}
  expect: {status: escalated, errors.0.code: APPROVAL_REJECTED}

- name: an unsupported statement blocks the kit before anyone is asked
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    launch-checker: {output: {unsupported: [Twice as fast as any rival.]}}
  expect: {status: blocked, errors.0.code: BLOCKED}

- name: a kit that lacks a text is not published
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    teaser: {error: {code: MODEL_REFUSED, message: Declined.}}
  expect: {status: failure, errors.0.step_id: teaser}
