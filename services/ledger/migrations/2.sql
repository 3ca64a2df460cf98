-- The audit. Rows are only ever added. `APPEND_ONLY(table)` stands for the triggers that refuse anything else.
-- `tenant_id` is the fleet's prefix. Envelopes, arguments, outputs and signals are JSON.

CREATE TABLE agent_invocations (
    tenant_id TEXT NOT NULL,
    invocation_id TEXT NOT NULL,
    idempotency_key TEXT NOT NULL,
    run_id TEXT NOT NULL,
    workflow_id TEXT NOT NULL,
    step_id TEXT NOT NULL,
    correlation_id TEXT NOT NULL,
    agent_id TEXT NOT NULL,
    agent_version TEXT NOT NULL,
    -- The hash of the run's plan.
    runtime_policy_version TEXT NOT NULL,
    started_at_ms BIGINT NOT NULL,
    deadline_at_ms BIGINT,
    PRIMARY KEY (tenant_id, invocation_id)
);
APPEND_ONLY(agent_invocations)

-- One row for each try. A deterministic step's calls are here too, with no row in `agent_invocations`.
CREATE TABLE agent_tool_call_records (
    tenant_id TEXT NOT NULL,
    invocation_id TEXT NOT NULL,
    hop_index TEXT NOT NULL,
    run_id TEXT NOT NULL,
    step_id TEXT NOT NULL,
    correlation_id TEXT NOT NULL,
    tool TEXT NOT NULL,
    arguments TEXT NOT NULL,
    idempotency_key TEXT NOT NULL,
    inherited_from TEXT,
    at_ms BIGINT NOT NULL,
    PRIMARY KEY (tenant_id, invocation_id, hop_index)
);
APPEND_ONLY(agent_tool_call_records)

CREATE TABLE agent_tool_call_results (
    tenant_id TEXT NOT NULL,
    invocation_id TEXT NOT NULL,
    hop_index TEXT NOT NULL,
    run_id TEXT NOT NULL,
    -- done, refused or unknown.
    status TEXT NOT NULL,
    output TEXT,
    error TEXT,
    resolved_by TEXT,
    at_ms BIGINT NOT NULL,
    PRIMARY KEY (tenant_id, invocation_id, hop_index)
);
APPEND_ONLY(agent_tool_call_results)

CREATE TABLE agent_invocation_outcomes (
    tenant_id TEXT NOT NULL,
    invocation_id TEXT NOT NULL,
    run_id TEXT NOT NULL,
    status TEXT NOT NULL,
    outcome_envelope TEXT NOT NULL,
    at_ms BIGINT NOT NULL,
    PRIMARY KEY (tenant_id, invocation_id)
);
APPEND_ONLY(agent_invocation_outcomes)

CREATE TABLE workflow_outcomes (
    tenant_id TEXT NOT NULL,
    run_id TEXT NOT NULL,
    started_at_ms BIGINT NOT NULL,
    workflow_id TEXT NOT NULL,
    correlation_id TEXT NOT NULL,
    status TEXT NOT NULL,
    outcome_envelope TEXT NOT NULL,
    signals TEXT NOT NULL,
    at_ms BIGINT NOT NULL,
    PRIMARY KEY (tenant_id, run_id, started_at_ms)
);
APPEND_ONLY(workflow_outcomes)

-- What gates ruled, and what people decided.
CREATE TABLE policy_decisions (
    tenant_id TEXT NOT NULL,
    decision_id TEXT NOT NULL,
    run_id TEXT NOT NULL,
    step_id TEXT NOT NULL,
    correlation_id TEXT NOT NULL,
    decision TEXT NOT NULL,
    decided_by TEXT NOT NULL,
    reason TEXT NOT NULL,
    input_digest TEXT,
    at_ms BIGINT NOT NULL,
    PRIMARY KEY (tenant_id, decision_id)
);
APPEND_ONLY(policy_decisions)
