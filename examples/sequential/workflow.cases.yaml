- name: damaged goods are refunded
  input_file: input.json
  stubs_file: stubs.yaml
  expect:
    status: success
    result:
      order_id: A-1042
      refund: true
      amount: 59.9
      message: We are sorry about the kettle. Your refund is on its way.

- name: a declined request pays nothing
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    refund-assessor: {output: {refund: false, grounds: The customer dropped it.}}
    reply-writer: {output: {message: We cannot refund this order.}}
  expect: {status: success, result.refund: false, result.amount: 0}

- name: a transient failure is retried
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    refund-assessor: {fail_times: 2, then_output: {refund: true, grounds: The goods arrived damaged.}}
  expect: {status: success, result.amount: 59.9}

- name: a refusal by the model fails the run
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    refund-assessor: {error: {code: MODEL_REFUSED, message: The model declined to answer.}}
  expect: {status: failure, errors.0.code: MODEL_REFUSED}

- name: an amount of zero starts no run
  input: {order_id: A-1043, amount: 0, reason: It came late.}
  expect: {status: refused, errors.0.code: VALIDATION_RULE_FAILED}
