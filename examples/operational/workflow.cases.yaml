- name: a line in stock is reserved
  input_file: input.json
  stubs_file: stubs.yaml
  expect:
    status: success
    result: {line_id: L-310, reservation_id: rs-88, reserved: 4}

- name: with no stock nothing is written
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    read-stock: {output: {available: 0}}
  expect: {status: partial, result.reserved: 0, result.reservation_id: null}

- name: a busy service is tried again
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    reserve-stock: {fail_times: 2, then_output: {reservation_id: rs-89}}
  expect: {status: success, result.reservation_id: rs-89}

- name: a refused reservation fails the run
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    reserve-stock: {error: {code: TOOL_REFUSED, message: The item has sold out.}}
  expect: {status: failure, errors.0.code: TOOL_REFUSED}
