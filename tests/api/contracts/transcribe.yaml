workflow_id: transcribe
version: 1.0.0
tool_dependencies:
  submit: {http: {url: "http://shop.test/jobs"}, effect: write, idempotent: true}
side_effects: [submit]
security_scope: [shop.test]
execution_pattern:
  primary: sequential
  steps:
    - step_id: job
      step_type: deterministic
      function_ref: submit
      callback: {timeout_ms: 3600000, secret_env: SIGNING_SECRET}
