-- Drawn when a ledger first opens the database. The broker names it, which binds the fleet to it.
ALTER TABLE progress ADD COLUMN database_id TEXT NOT NULL DEFAULT '';
-- The last revision of that binding which the broker has acknowledged.
ALTER TABLE progress ADD COLUMN revision BIGINT NOT NULL DEFAULT 0;
-- Rises each time that copying starts again from the journal's front.
ALTER TABLE progress ADD COLUMN pass BIGINT NOT NULL DEFAULT 0;

-- The broker's times for the messages at `sequence` and `last_sequence`. They tell those messages from others that a
-- restored broker has put under the same sequences.
ALTER TABLE progress ADD COLUMN sequence_at_ms BIGINT NOT NULL DEFAULT 0;
ALTER TABLE journalled ADD COLUMN last_at_ms BIGINT NOT NULL DEFAULT 0;

-- 1 from the start of a pass until it comes to the id's admission. Its sequences are 0 until it comes to any record.
ALTER TABLE journalled ADD COLUMN unconfirmed BIGINT NOT NULL DEFAULT 0;

-- `progress` has a row for each of the journal's partitions.
ALTER TABLE progress ADD COLUMN journal BIGINT NOT NULL DEFAULT 0;
CREATE UNIQUE INDEX progress_by_journal ON progress (journal);
