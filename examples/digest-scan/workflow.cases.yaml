- name: both feeds reach the digest
  input_file: input.json
  stubs_file: stubs.yaml
  expect:
    status: success
    result.notes: ["A fix for nginx closes a hole in its proxy.\n\nThe next Redis drops a setting that we use."]

- name: with one feed down the digest is partial
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    read-releases: {error: {code: TOOL_REFUSED, message: The feed has moved.}}
  expect: {status: partial, result.notes: [A fix for nginx closes a hole in its proxy.]}

- name: with both feeds down there is none
  input_file: input.json
  stubs:
    read-releases: &down {error: {code: TOOL_REFUSED, message: The feed has moved.}}
    read-advisories: *down
  expect: {status: failure, errors.0.code: TOOL_REFUSED}

- name: a quiet week asks no model
  input_file: input.json
  stubs:
    read-releases: {output: {text: ""}}
    read-advisories: {output: {text: ""}}
    feed-skimmer: &unwanted {error: {code: MODEL_REFUSED, message: It was asked.}}
    digest-merger: *unwanted
  expect: {status: success, result.notes: []}
