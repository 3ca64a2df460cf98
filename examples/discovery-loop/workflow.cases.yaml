- name: it keeps the crashes and stops after two rounds with nothing new
  input_file: input.json
  stubs_file: stubs.yaml
  expect:
    status: success
    execution_context.iterations_used: 4
    result:
      seen: 3
      findings: [{path: "/orders?limit=0", status: 500}, {path: "/orders?since=2025-02-30", status: 500}]

- name: a hunter that never runs dry is stopped
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    crash-hunter:
      output_from: "{findings: [{path: '/orders?page=' + text(previous.round), idea: 'Another page.'}]}"
  expect: {status: partial, errors.0.code: MAX_ITERATIONS_EXCEEDED, result.seen: 8}

- name: without the test bed nothing is confirmed
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    try-request: {error: {code: TOOL_REFUSED, message: No such build.}}
  expect: {status: failure, errors.0.code: TOOL_REFUSED}
