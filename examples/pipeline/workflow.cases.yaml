- name: the duplicate and the repayment are left out
  input_file: input.json
  stubs_file: stubs.yaml
  expect:
    status: success
    result: {statement_id: S-0311, category: travel, account: "6650", charges: 2, total: 229.9}

- name: the category chooses the account
  stubs_file: stubs.yaml
  input: {statement_id: S-0312, csv: "Ref;Payee;Amount\nc1;Code hosting;21\n"}
  stubs:
    expense-classifier: {output: {category: software}}
  expect: {status: success, result.account: "6837", result.total: 21}

- name: an amount that is no number fails the run
  stubs_file: stubs.yaml
  input: {statement_id: S-0313, csv: "Ref,Payee,Amount\nc1,Rail ticket,pending\n"}
  expect: {status: failure, errors.0.code: SCHEMA_INVALID}

- name: a category outside the schema fails the run
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    expense-classifier: {output: {category: gifts}}
  expect: {status: failure, errors.0.code: OUTPUT_INVALID}
