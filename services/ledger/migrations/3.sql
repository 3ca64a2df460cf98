-- It cannot be closed before this. The index spares retention a look at every open run.
ALTER TABLE journalled ADD COLUMN closable_at_ms BIGINT NOT NULL DEFAULT 0;
CREATE INDEX journalled_by_closable ON journalled (closed_at_ms, closable_at_ms);

CREATE INDEX runs_that_replay ON runs (replay_of) WHERE replay_of IS NOT NULL;
