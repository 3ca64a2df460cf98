workflow_id: listing-checks
name: Listing checks
version: 1.0.0
domain: marketplace
purpose: Check a new listing for banned goods, unproven claims and contact details, all at once.

trigger_type: event
trigger_source: market.listing.submitted
input_contract: {listing_id: string, title: string, description: string}
validation_rules: ["len(input.description) <= 5000"]

agent_roles:
  listing-checker:
    model: default
    instructions: >-
      You check marketplace listings against one rule. Set `passed` to false only if the listing breaks that rule,
      and quote the words that break it in `evidence`.
    prompt: |-
      Rule: {{ previous.rule }}
      Title: {{ input.title }}
      Description: {{ input.description }}
    output_schema: {passed: boolean, evidence: string?}

execution_pattern:
  primary: parallel
  wait_for: all
  timeout_ms: 60000
  tasks:
    # Each string in `with` is an expression, so fixed text takes quotes of its own.
    - step_id: banned-goods
      agent_role: listing-checker
      with: {rule: "'No weapons, medicines or counterfeits.'"}
    - step_id: health-claims
      agent_role: listing-checker
      with: {rule: "'No claims that the product cures or prevents illness.'"}
    - step_id: contact-details
      agent_role: listing-checker
      with: {rule: "'No phone numbers, email addresses or links.'"}

output_contract:
  result_schema:
    type: object
    required: [banned-goods, health-claims, contact-details]
    # A check that failed or was late is null.
    additionalProperties: {type: [object, "null"]}
  emitted_events:
    - subject: market.listing.cleared
      when: banned-goods.passed AND health-claims.passed AND contact-details.passed
      data: {listing_id: input.listing_id}

idempotency_strategy: {key: input.listing_id}
retry_policy: {max_attempts: 3, backoff: {kind: exponential, base_ms: 200}}
error_policy: {}
side_effects: []
tool_dependencies: {}
approval_requirements: []
observability_signals: [execution_pattern]
security_scope: [listings]
