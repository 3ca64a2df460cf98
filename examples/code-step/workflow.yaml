workflow_id: invoice-reading
name: Invoice reading
version: 1.0.0
domain: finance
purpose: Read the amounts of an invoice, and let arithmetic decide whether they were read right.
workflow_class: operational

trigger_type: event
trigger_source: finance.invoice.received
input_contract: {invoice_id: string, text: string, amount_due: number}
validation_rules: []

agent_roles:
  # It is not told `amount_due`, which comes from the payment request.
  invoice-reader:
    instructions: List the amounts that make up this invoice. Leave out its totals.
    prompt: "{{ input.text }}"
    output_schema: {amounts: "number[]"}

execution_pattern:
  primary: sequential
  steps:
    - {step_id: read-invoice, step_type: agent-driven, agent_role: invoice-reader}
    # Unless it is stubbed, it needs `allow_code = true` in quorate.toml, bubblewrap and python3.
    - step_id: add-up
      step_type: deterministic
      anchor: true
      with: {amounts: read-invoice.amounts, due: input.amount_due}
      output_schema: &sum {total: number, balanced: boolean}
      code:
        language: python
        timeout_ms: 5000
        source: |
          import json, sys
          from decimal import Decimal

          given = json.load(sys.stdin, parse_float=Decimal)
          total = sum(given["amounts"])
          json.dump({"total": float(total), "balanced": total == given["due"]}, sys.stdout)

output_contract:
  result_schema: *sum
  partial_failure_conditions: [NOT result.balanced]

idempotency_strategy: {key: input.invoice_id}
retry_policy: {max_attempts: 3, backoff: {kind: exponential, base_ms: 200}}
error_policy: {}
side_effects: []
observability_signals: [execution_pattern]
security_scope: [sandbox]
tool_dependencies: {}
approval_requirements: []
