- name: the second round builds on the first
  input_file: input.json
  stubs_file: stubs.yaml
  expect:
    status: success
    execution_context.iterations_used: 2
    result: {cause: Android fell after a new sign-up form., evidence: [by-platform, android-changes, link]}

- name: a query that fails takes only its dependants with it
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    list-deployments: {error: {code: TOOL_REFUSED, message: No such platform.}}
  expect: {status: partial, result.cause: It is not known.}
  error: DEPENDENCY_FAILED

- name: a planner that is never done is stopped
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    inquiry-planner: {output: {status: continue, subgoals: []}}
  expect: {status: partial, errors.0.code: MAX_PLAN_ROUNDS_EXCEEDED, execution_context.iterations_used: 4}

- name: a plan cannot call a tool that it was not offered
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    inquiry-planner: {output: {status: done, subgoals: [{id: undo, goal: Roll it back., tool: roll-back}]}}
  expect: {status: failure, errors.0.code: PLAN_INVALID}
