-- These rows go with their runs. `passed` and `is_good` are 1 or 0.

-- `passed` is null if the scorer could not tell. `grade` is in millionths.
CREATE TABLE scores (
    run_id TEXT NOT NULL,
    scorer TEXT NOT NULL,
    scoring_id TEXT NOT NULL,
    reason TEXT NOT NULL,
    passed BIGINT,
    grade BIGINT,
    PRIMARY KEY (run_id, scorer)
);
CREATE INDEX scores_by_scoring ON scores (scoring_id);

-- `giver` is empty for a run's review.
CREATE TABLE feedback (
    run_id TEXT NOT NULL,
    giver TEXT NOT NULL,
    given_by TEXT NOT NULL,
    comment TEXT NOT NULL,
    is_good BIGINT NOT NULL,
    at_ms BIGINT NOT NULL,
    PRIMARY KEY (run_id, giver)
);

-- The runs that were sampled for review, and have none.
CREATE TABLE awaited_reviews (
    run_id TEXT PRIMARY KEY
);
