workflow_id: supplier-assessment
name: Supplier assessment
version: 1.0.0
domain: procurement
purpose: Turn three analyses of a supplier's dossier into one recommendation.
workflow_class: decision-support

trigger_type: api-call
trigger_source: the procurement portal
input_contract: {request_id: string, supplier: string, dossier: string}
validation_rules: ["len(input.dossier) >= 40"]

agent_roles:
  finance-analyst:
    model: default
    instructions: Rate the risk that this supplier runs out of money. Use only the dossier.
    prompt: &dossier "{{ input.supplier }}: {{ input.dossier }}"
    output_schema: &finding
      type: object
      required: [risk, finding]
      properties:
        risk: {type: string, enum: [low, medium, high]}
        finding: {type: string}
  compliance-analyst:
    model: default
    instructions: Rate the risk from missing certificates, sanctions and lawsuits. Use only the dossier.
    prompt: *dossier
    output_schema: *finding
  delivery-analyst:
    model: default
    instructions: Rate the risk of late or interrupted deliveries. Use only the dossier.
    prompt: *dossier
    output_schema: *finding
  procurement-adviser:
    model: default
    instructions: >-
      You advise buyers. Weigh the analyses and recommend one course. An analysis that is null is missing:
      say so, and do not recommend `accept`.
    prompt: "Analyses of {{ input.supplier }}: {{ previous }}"
    output_schema: &advice
      type: object
      required: [recommendation, summary]
      properties:
        recommendation: {type: string, enum: [accept, trial, decline]}
        summary: {type: string}

execution_pattern:
  primary: fan-out-fan-in
  fan_out:
    tasks:
      - {step_id: finance, agent_role: finance-analyst}
      - {step_id: compliance, agent_role: compliance-analyst}
      - {step_id: delivery, agent_role: delivery-analyst}
    timeout_ms: 60000
    on_partial_failure: proceed-with-available
  fan_in:
    aggregation: merge-all
    aggregator_agent_role: procurement-adviser

output_contract:
  result_schema: *advice

idempotency_strategy: {key: input.request_id}
retry_policy: {max_attempts: 3, backoff: {kind: exponential, base_ms: 200}}
error_policy: {}
side_effects: []
tool_dependencies: {}
approval_requirements: []
observability_signals: [execution_pattern]
security_scope: [supplier-dossiers]
