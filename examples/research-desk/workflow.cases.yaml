- name: only the claims that are upheld reach the report
  input_file: input.json
  stubs_file: stubs.yaml
  expect:
    status: success
    result.ranked_claims: [One fleet cut its running costs by 30%., Range fell by a third in a winter test.]

- name: with every claim rejected the question stays open
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    desk-sceptic: {output: {vote: reject}}
  expect: {status: success, result: {answer: The question is unanswered., ranked_claims: []}}

- name: an angle that fails leaves a partial report
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    desk-researcher:
      - error: {code: MODEL_REFUSED, message: Declined.}
      - output: {claims: [{claim: Chargers took a year., source: "https://fleet.example.com/depot", quote: We waited a year for chargers.}]}
  expect: {status: partial, result.ranked_claims: [Chargers took a year.]}

- name: a plan cannot use a role that it was not offered
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    desk-planner: {output: {status: done, subgoals: [{id: shortcut, role: desk-editor, goal: Just answer.}]}}
  expect: {status: failure, errors.0.code: PLAN_INVALID}
