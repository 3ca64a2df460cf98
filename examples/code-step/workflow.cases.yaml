# `quorate eval` runs these with the real model, so each expects what is true of its invoice.
- name: a quantity is multiplied out
  input_file: input.json
  stubs_file: stubs.yaml
  expect: {status: success, result: {total: 99.5, balanced: true}}

- name: a discount is taken off
  input: {invoice_id: INV-7711, text: "Chair 200.00\nLoyalty discount 19.50\nTotal 180.50", amount_due: 180.5}
  stubs_file: stubs.yaml
  stubs:
    invoice-reader: {output: {amounts: [200, -19.5]}}
  expect: {status: success, result.total: 180.5}

- name: tax that is included is not added again
  input: {invoice_id: INV-7712, text: "Monitor 178.50\nTotal 178.50, which includes 28.50 VAT", amount_due: 178.5}
  stubs_file: stubs.yaml
  stubs:
    invoice-reader: {output: {amounts: [178.5]}}
  expect: {status: success, result.total: 178.5}

- name: an invoice that asks for too much does not balance
  input: {invoice_id: INV-7713, text: "Cable 12.50\nAdapter 20.00\nTotal 42.50", amount_due: 42.5}
  stubs_file: stubs.yaml
  stubs:
    invoice-reader: {output: {amounts: [12.5, 20]}}
  expect: {status: partial, errors.0.code: PARTIAL_CONDITION_MET, result: {total: 32.5, balanced: false}}
