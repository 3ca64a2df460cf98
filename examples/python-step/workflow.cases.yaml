- name: a low quote needs no approval
  input_file: input.json
  stubs_file: stubs.yaml
  expect: {status: success, result: {country: DE, price: 9}}

- name: a high quote that is rejected is not offered
  input: {country: FR, kilos: 40}
  stubs:
    price: {output: {price: 240}}
    "approval:offer": {output: reject}
  expect: {status: escalated, errors.0.code: APPROVAL_REJECTED}
