- name: a double charge goes to billing
  input_file: input.json
  stubs_file: stubs.yaml
  expect:
    status: success
    result: {answer: We will compare both charges with the March invoice today.}
    execution_context.branches_taken: [billing]

- name: a fault goes to the technical specialist
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    ticket-router: {output: {decision: technical}}
  expect:
    status: success
    result.answer: Please sign out and in again. Which version do you use?
    execution_context.branches_taken: [technical]

- name: spam is blocked
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    ticket-router: {output: {decision: spam}}
  expect: {status: blocked, execution_context.branches_taken: [spam]}

- name: anything else is escalated
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    ticket-router: {output: {decision: other}}
  expect: {status: escalated, escalation.target: support-leads, execution_context.branches_taken: [default]}
