-- The bar would be drawn on standard output, which may be carrying JSON.
SET enable_progress_bar = false;

CREATE TABLE lines (file INTEGER, line BIGINT, text VARCHAR);

-- All that the checker knows about a log. Every reader inserts here.
CREATE TABLE events (
    file INTEGER,
    line BIGINT,
    -- Events that can be put in one order. Every id below is unique within its scope.
    scope VARCHAR,
    position BIGINT,
    -- The writer counted its events, so a missing one shows, and no line was logged late.
    numbered BOOLEAN,
    kind VARCHAR,
    actor VARCHAR,
    connection VARCHAR,
    transaction VARCHAR,
    savepoint VARCHAR,
    -- Joins the events of one job, also where the log has no job_id.
    job_key VARCHAR,
    job VARCHAR,
    job_id VARCHAR,
    attempt INTEGER,
    entity VARCHAR,
    state VARCHAR,
    -- Joins an enqueue to the writes that would satisfy its job.
    change VARCHAR,
    -- What an enqueue's own line says about an open transaction, if it says.
    in_transaction BOOLEAN,
    effect VARCHAR,
    expects VARCHAR[],
    outcome VARCHAR,
    detail VARCHAR,
    -- The reader had to infer this event's order or what it is joined to.
    inferred BOOLEAN,
    -- Lines given to this enqueue's job may belong to another job.
    ambiguous BOOLEAN
);

-- Lines that were understood, but repeat an event from elsewhere.
CREATE TABLE repeats (file INTEGER, line BIGINT);
