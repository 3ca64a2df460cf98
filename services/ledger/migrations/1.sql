-- A released migration is never edited: its checksum is stored. `BYTES` stands for the database's binary type.
-- Times are milliseconds since 1970.

-- How far the journal has been read. It has one row.
CREATE TABLE progress (
    prefix TEXT NOT NULL,
    incarnation TEXT NOT NULL,
    sequence BIGINT NOT NULL
);
INSERT INTO progress VALUES ('', '', 0);

-- Every journal record and blob, as a `Captured` message.
CREATE TABLE records (
    run_id TEXT NOT NULL,
    name TEXT NOT NULL,
    position BIGINT NOT NULL,
    message BYTES NOT NULL,
    PRIMARY KEY (run_id, name)
);

CREATE TABLE runs (
    id TEXT PRIMARY KEY,
    workflow_id TEXT NOT NULL,
    version TEXT NOT NULL,
    -- `open`, a status, or `lost` if the broker lost its journal.
    state TEXT NOT NULL,
    correlation_id TEXT NOT NULL,
    parent_id TEXT,
    replay_of TEXT,
    input_digest TEXT NOT NULL,
    started_at_ms BIGINT NOT NULL,
    kept_until_ms BIGINT NOT NULL,
    ended_at_ms BIGINT,
    -- Null once its outcome has been announced.
    sweep_at_ms BIGINT,
    -- New records do not bring the next look before this.
    rest_until_ms BIGINT NOT NULL DEFAULT 0,
    repaired_at_ms BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX runs_by_start ON runs (started_at_ms, id);
CREATE INDEX runs_by_workflow ON runs (workflow_id, started_at_ms, id);
CREATE INDEX runs_by_correlation ON runs (correlation_id);
CREATE INDEX runs_to_sweep ON runs (sweep_at_ms) WHERE sweep_at_ms IS NOT NULL;

-- The runs and batches that still have records in the journal.
CREATE TABLE journalled (
    id TEXT PRIMARY KEY,
    first_sequence BIGINT NOT NULL,
    last_sequence BIGINT NOT NULL,
    touched_at_ms BIGINT NOT NULL,
    -- From then on its records may be removed.
    closed_at_ms BIGINT
);
CREATE INDEX journalled_by_closing ON journalled (closed_at_ms, first_sequence);

CREATE TABLE batches (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    workflow_id TEXT NOT NULL,
    started_at_ms BIGINT NOT NULL,
    completed_at_ms BIGINT
);

-- Only for batches that are not completed.
CREATE TABLE batch_runs (
    batch_id TEXT NOT NULL,
    run_id TEXT NOT NULL,
    PRIMARY KEY (batch_id, run_id)
);
