- name: the second draft passes
  input_file: input.json
  stubs_file: stubs.yaml
  expect:
    status: success
    result: {notes: You can now export reports as CSV. Reminders stay on time when the clocks change.}
    execution_context.iterations_used: 2

- name: a good first draft is not revised
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    notes-editor: {output: {score: 0.8, feedback: Nothing more.}}
  expect:
    status: success
    result.notes: Reports export to CSV. The DST offset is fixed.
    execution_context.iterations_used: 1

- name: the writer gets the feedback, and its last draft is kept as partial
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    notes-writer: {output_from: {notes: "coalesce(previous.feedback, 'A first draft.')"}}
    notes-editor: {output: {score: 0.5, feedback: Mention the export.}}
  expect: {status: partial, result.notes: Mention the export., execution_context.iterations_used: 3}

- name: the run fails when the editor does
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    notes-editor: {error: {code: MODEL_REFUSED}}
  expect: {status: failure, errors.0.code: MODEL_REFUSED}
