workflow_id: ticket-routing
name: Ticket routing
version: 1.0.0
domain: support
purpose: Send a support ticket to the specialist who can answer it.

trigger_type: event
trigger_source: support.ticket.opened
input_contract: {ticket_id: string, text: string}
validation_rules: ["len(trim(input.text)) > 0"]

agent_roles:
  ticket-router:
    model: default
    instructions: >-
      You sort support tickets. Choose `billing` for charges and invoices, `technical` for faults in the product,
      `spam` for advertising, and `other` for the rest, legal threats included.
    prompt: "{{ input.text }}"
    output_schema:
      type: object
      required: [decision]
      properties:
        decision: {type: string, enum: [billing, technical, spam, other]}
  billing-specialist:
    model: default
    instructions: You answer questions about charges. Say what the billing team will check. Never promise a refund.
    prompt: "{{ input.text }}"
    output_schema: {answer: string}
  technical-specialist:
    model: default
    instructions: You answer reports of faults. Give the one step most likely to help, and ask for what is missing.
    prompt: "{{ input.text }}"
    output_schema: {answer: string}

execution_pattern:
  primary: conditional
  condition_source: ticket-router
  branches:
    - {condition: billing, next_step: billing-specialist}
    - {condition: technical, next_step: technical-specialist}
    - {condition: spam, next_step: dead-letter}
    - {condition: default, next_step: hitl-review}

output_contract:
  result_schema: {answer: string}
  emitted_events:
    - subject: support.ticket.answered
      data: {ticket_id: input.ticket_id, team: ticket-router.decision, answer: result.answer}

idempotency_strategy: {key: input.ticket_id}
retry_policy: {max_attempts: 3, backoff: {kind: exponential, base_ms: 200}}
error_policy: {escalate_to: support-leads}
side_effects: []
tool_dependencies: {}
approval_requirements: []
observability_signals: [execution_pattern]
security_scope: [tickets]
