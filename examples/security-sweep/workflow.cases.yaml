- name: the real flaw is reported and the false alarm is not
  input_file: input.json
  stubs_file: stubs.yaml
  expect:
    status: success
    result:
      files_failed: 0
      findings:
        - file: routes/invoices.js
          flaw: Any customer can read any invoice.
          code: "app.get('/invoices/:id', signedIn, (req) => invoices.find(req.params.id))"

- name: a file that cannot be read is counted and the others are swept
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    read-route-file:
      - output: {path: routes/invoices.js, text: ""}
      - error: {code: TOOL_REFUSED, message: No such file.}
  expect: {status: partial, result.files_failed: 1, result.findings.0.flaw: Any customer can read any invoice.}

- name: a sweep that read nothing is no clean bill
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    read-route-file: {error: {code: TOOL_REFUSED, message: No such commit.}}
  expect: {status: failure, errors.0.code: TOOL_REFUSED}

- name: a finding whose verifiers fail is still reported
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    flaw-verifier: {error: {code: MODEL_REFUSED, message: Declined.}}
  expect: {status: partial, result.findings.0.flaw: Any customer can read any invoice.}
