workflow_id: stock-reservation
name: Stock reservation
version: 1.0.0
domain: warehouse
purpose: Reserve as much of an order line as is in stock, with no model.
workflow_class: operational

trigger_type: event
trigger_source: warehouse.line.ordered
input_contract: {line_id: string, sku: string, quantity: integer}
validation_rules: ["input.quantity > 0"]

agent_roles: []

tool_dependencies:
  read-stock:
    http: {method: GET, url: "https://stock.example.com/v1/items/{{ arguments.sku }}"}
    effect: read
    input_schema: {sku: string}
    output_schema: {available: integer}
  reserve-stock:
    http: {url: "https://stock.example.com/v1/reservations"}
    effect: write
    idempotent: true
    # Reservations of one item take turns, across all runs. The lock covers this call, not the read before it.
    lock: ["'stock'", arguments.sku]
    timeout_ms: 5000
    input_schema: {sku: string, quantity: integer}
    output_schema: {reservation_id: string}

execution_pattern:
  primary: sequential
  steps:
    - {step_id: stock, step_type: deterministic, function_ref: read-stock, with: {sku: input.sku}}
    - step_id: reserve
      step_type: deterministic
      function_ref: reserve-stock
      when: stock.available > 0
      with: {sku: input.sku, quantity: "min(input.quantity, stock.available)"}
    - step_id: tally
      step_type: deterministic
      transform: set
      with: {line_id: input.line_id}
      settings:
        fields:
          reservation_id: reserve.reservation_id
          reserved: min(input.quantity, stock.available)

output_contract:
  result_schema: {line_id: string, reservation_id: "string?", reserved: integer}
  partial_failure_conditions: ["result.reserved < input.quantity"]

idempotency_strategy: {key: input.line_id}
retry_policy: {max_attempts: 3, backoff: {kind: exponential, base_ms: 200}}
error_policy: {}
side_effects: [reserve-stock]
approval_requirements: []
observability_signals: [execution_pattern, reserved]
security_scope: [stock.example.com]
