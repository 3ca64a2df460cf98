workflow_id: expense-import
name: Expense import
version: 1.0.0
domain: finance
purpose: Turn a card statement into a booking for the ledger.

trigger_type: event
trigger_source: cards.statement.received
input_contract: {statement_id: string, csv: string}
validation_rules: ["len(input.csv) > 0"]

agent_roles:
  expense-classifier:
    model: default
    instructions: You classify card charges. Give the one category that covers most of the money spent.
    prompt: |-
      {% for charge in previous %}{{ charge.merchant }}: {{ charge.amount }}
      {% endfor %}
    output_schema:
      type: object
      required: [category]
      properties:
        category: {type: string, enum: [travel, software, office]}

execution_pattern:
  primary: pipeline
  steps:
    - step_id: parse
      step_type: deterministic
      transform: format-convert
      with: input.csv
      settings: {from: csv}
    - step_id: normalise
      step_type: deterministic
      transform: schema-normalise
      settings:
        rename: {Ref: id, Payee: merchant, Amount: amount}
        schema:
          type: array
          items:
            type: object
            required: [id, merchant, amount]
            properties: {id: {type: string}, merchant: {type: string}, amount: {type: number}}
    - {step_id: distinct, step_type: deterministic, transform: dedupe, settings: {by: item.id}}
    - {step_id: charges, step_type: deterministic, transform: filter, settings: {keep: item.amount > 0}}
    - {step_id: classify, step_type: agent-driven, agent_role: expense-classifier}
    - step_id: find-account
      step_type: deterministic
      transform: lookup
      settings:
        key: previous.category
        table: {travel: "6650", software: "6837", office: "6815"}
        into: account
    - step_id: add-totals
      step_type: deterministic
      transform: set
      settings:
        fields:
          statement_id: input.statement_id
          charges: len(charges)
          total: round(sum(pluck(charges, 'amount')), 2)
    - {step_id: book, step_type: deterministic, transform: publish-event, settings: {subject: ledger.booking.requested}}

output_contract:
  result_schema: {statement_id: string, category: string, account: string, charges: integer, total: number}

idempotency_strategy: {key: input.statement_id}
retry_policy: {max_attempts: 3, backoff: {kind: exponential, base_ms: 200}}
error_policy: {}
side_effects: [ledger.booking.requested]
tool_dependencies: {}
approval_requirements: []
observability_signals: [execution_pattern]
security_scope: [card-statements, ledger]
