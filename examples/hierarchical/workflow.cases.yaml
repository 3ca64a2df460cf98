- name: a bakery gets the standard plan
  input_file: input.json
  stubs_file: stubs.yaml
  expect:
    status: success
    result:
      merchant-screening: {risk: low}
      merchant-plan: {plan: standard, payout_days: 2}

- name: a large, risky merchant is paid out later
  stubs_file: stubs.yaml
  input: {merchant_id: M-3091, business: Festival tickets sold a year ahead., monthly_volume: 240000}
  stubs:
    chargeback-rater: {output: {risk: high}}
  expect: {status: success, result.merchant-plan: {plan: volume, payout_days: 14}}

- name: a blocked screening blocks the onboarding
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    merchant-screener: {output: {decision: block}}
  expect: {status: blocked, errors.0.code: CHILD_FAILED}

- name: the welcome is not awaited, so its failure changes nothing
  input_file: input.json
  stubs_file: stubs.yaml
  stubs:
    welcome-writer: {error: {code: MODEL_REFUSED}}
  expect: {status: success, result.merchant-plan.plan: standard}
