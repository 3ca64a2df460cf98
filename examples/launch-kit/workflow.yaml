workflow_id: launch-kit
name: Launch kit
version: 1.0.0
domain: marketing
purpose: Write a launch's post, mail and teaser from one brief, and publish them once a person has approved.
workflow_class: approval-gated
impact: high

trigger_type: human-command
trigger_source: a product manager
input_contract: {launch_id: string, product: string, facts: "string[]"}
validation_rules: []

agent_roles:
  launch-strategist:
    instructions: Say who gains most from this product, and the one thing to tell them. Promise only what the facts say.
    prompt: "{{ input.product }}: {{ input.facts }}"
    output_schema: {audience: string, message: string}
  launch-writer:
    instructions: >-
      You write about {{ input.product }} for {{ brief.audience }}, in plain words. The message is: {{ brief.message }}
      Use no figure, date or comparison beyond these facts: {{ input.facts }}
    output_schema: {text: string}
  launch-checker:
    instructions: Quote each statement in these texts that the facts do not support. The list may be empty.
    prompt: "Facts: {{ input.facts }}\nTexts: {{ previous }}"
    output_schema: {unsupported: "string[]"}

tool_dependencies:
  # A fleet's worker needs `secrets = ["CMS_TOKEN@cms.example.com"]` in quorate.toml.
  publish-kit:
    http:
      url: https://cms.example.com/v1/launches
      headers: {Authorization: "Bearer ${CMS_TOKEN}"}
    effect: write
    idempotent: true
    input_schema: {post: string, mail: string, teaser: string}
    output_schema: {url: string}

# The approver sees the very texts that will go out.
approval_requirements:
  - {before: go-live, when: len(fact-check.unsupported) > 0, decision: block}
  - {before: go-live, approvers: [marketing-lead], exclude_initiator: true, timeout_ms: 259200000}

execution_pattern:
  primary: graph
  steps:
    - {step_id: brief, step_type: agent-driven, agent_role: launch-strategist}
    - step_id: blog-post
      step_type: agent-driven
      agent_role: launch-writer
      depends_on: [brief]
      prompt: Write a blog post of about 400 words that starts with the reader's problem.
    - step_id: customer-mail
      step_type: agent-driven
      agent_role: launch-writer
      depends_on: [brief]
      prompt: Write a mail of under 120 words to customers, with one thing for them to do.
    - step_id: teaser
      step_type: agent-driven
      agent_role: launch-writer
      depends_on: [brief]
      prompt: Write a teaser of under 240 characters.
    # No route may lead round an anchor, and `quorate tune` leaves its role alone.
    - step_id: fact-check
      step_type: agent-driven
      agent_role: launch-checker
      depends_on: [blog-post, customer-mail, teaser]
      anchor: true
    - step_id: go-live
      step_type: deterministic
      function_ref: publish-kit
      depends_on: [fact-check]
      with: {post: blog-post.text, mail: customer-mail.text, teaser: teaser.text}

output_contract:
  result_schema: {url: string}
  emitted_events: [marketing.launch.published]

idempotency_strategy: {key: input.launch_id}
retry_policy: {max_attempts: 3, backoff: {kind: exponential, base_ms: 200}}
error_policy: {}
side_effects: [publish-kit]
observability_signals: [execution_pattern]
security_scope: [cms.example.com]
