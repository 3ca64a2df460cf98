workflow_id: ship
input_contract: {country: string}
agent_roles: {flaky: {}}
execution_pattern:
  primary: sequential
  steps:
    - {step_id: pack, agent_role: flaky}
    - step_id: price
      step_type: deterministic
      transform: lookup
      settings: {key: input.country, table: {DE: 5}, into: postage}
retry_policy: {max_attempts: 3, backoff: {kind: exponential, base_ms: 10}}
