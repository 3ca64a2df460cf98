-- What people have done to the fleet. `details` is a JSON object.
CREATE TABLE actions (
    id TEXT PRIMARY KEY,
    actor TEXT NOT NULL,
    key_id TEXT,
    action TEXT NOT NULL,
    target TEXT NOT NULL,
    details TEXT NOT NULL,
    at_ms BIGINT NOT NULL
);
APPEND_ONLY(actions)

-- The runs whose content has been removed. The broker has the same list, and either can give it back to the other.
CREATE TABLE erasures (
    run_id TEXT NOT NULL,
    erased_by TEXT NOT NULL,
    at_ms BIGINT NOT NULL,
    until_ms BIGINT NOT NULL,
    PRIMARY KEY (run_id, at_ms)
);

-- The last message of the broker's list that these tables have been given. It has one row.
CREATE TABLE erasure_progress (
    sequence BIGINT NOT NULL,
    sequence_at_ms BIGINT NOT NULL
);
INSERT INTO erasure_progress VALUES (0, 0);

-- The audit and agents' memories outlast a run's history, and must still be found by its labels.
CREATE TABLE expired_labels (
    run_id TEXT NOT NULL,
    name TEXT NOT NULL,
    value TEXT NOT NULL,
    started_at_ms BIGINT NOT NULL,
    PRIMARY KEY (name, value, run_id, started_at_ms)
);

CREATE INDEX runs_by_parent ON runs (parent_id) WHERE parent_id IS NOT NULL;

-- It has rows only within a transaction that erases or expires, and the audit can be changed only while it has.
-- `UNLOCKABLE(table)` stands for the triggers that look here.
CREATE TABLE audit_unlocked (
    run_id TEXT PRIMARY KEY,
    before_ms BIGINT NOT NULL
);
UNLOCKABLE(actions)
UNLOCKABLE(agent_invocations)
UNLOCKABLE(agent_tool_call_records)
UNLOCKABLE(agent_tool_call_results)
UNLOCKABLE(agent_invocation_outcomes)
UNLOCKABLE(workflow_outcomes)
UNLOCKABLE(policy_decisions)
