workflow_id: discovery-loop
name: Discovery loop
version: 1.0.0
domain: quality
purpose: Hunt for requests that crash an API until no new ones turn up, and keep those that do crash it.
workflow_class: decision-support

trigger_type: human-command
trigger_source: a tester, before a release
input_contract: {build: string, api_description: string}
validation_rules: []

agent_roles:
  crash-hunter:
    instructions: >-
      Propose up to ten GET requests that may make this API answer with a server error: limits, empty values, odd
      encodings, parameters that contradict each other. Repeat no idea that was tried. If you have no new one,
      give an empty list.
    prompt: "{{ input.api_description }}\n\nTried so far: {{ previous.seen }}"
    output_schema:
      type: object
      required: [findings]
      properties:
        findings:
          type: array
          maxItems: 10
          items:
            type: object
            required: [path, idea]
            properties: {path: {type: string}, idea: {type: string}}

tool_dependencies:
  # It sends the request to a throwaway copy of the build.
  try-request:
    http: {url: "https://testbed.example.com/v1/requests"}
    effect: read
    input_schema: {build: string, path: string}
    output_schema: {path: string, status: integer}

budget: {invocations: 120}

execution_pattern:
  primary: until-dry
  loop_agent_role: crash-hunter
  dedupe_by: [path]
  dry_rounds: 2
  max_iterations: 8
  on_max_iterations_exceeded: accept-last
  # The test bed decides what is a crash, not a model.
  confirm:
    - step_id: tried
      step_type: deterministic
      function_ref: try-request
      for_each: previous
      max_concurrency: 4
      with: {build: input.build, path: item.path}
    - {step_id: crashes, step_type: deterministic, transform: filter, settings: {keep: item.status >= 500}}

output_contract:
  result_schema: {findings: "object[]", seen: integer}

idempotency_strategy: {key: input.build}
retry_policy: {max_attempts: 3, backoff: {kind: exponential, base_ms: 200}}
error_policy: {}
side_effects: []
observability_signals: [execution_pattern]
security_scope: [testbed.example.com]
approval_requirements: []
