CREATE TYPE kind AS ENUM (
    'begin', 'savepoint', 'release', 'rollback-to', 'commit', 'rollback', 'crash', 'write', 'read',
    'enqueue-requested', 'published', 'start', 'observed', 'skip', 'effect', 'finish', 'end-of-run',
    -- A worker has taken the job from its queue, and may start it much later.
    'received',
    -- The request is over, so its transaction is too. `outcome` is `raised` for a 4xx or 5xx.
    'responded',
    -- A Rails version line. `outcome` is `done` if it is before 7.2, and so cannot defer enqueues.
    'never-defers'
);
-- `raised` is final, `retry` will run again, and `failed` does not say which.
CREATE TYPE outcome AS ENUM ('done', 'raised', 'retry', 'failed');

-- All that the checker knows about a log. A reader fills what its lines tell, and leaves the rest
-- NULL. Every UBIGINT is a hash(), since joins on text are several times slower.
CREATE TABLE store.events (
    file INTEGER,
    line BIGINT,
    -- NULL for a line that was understood, but says nothing about a job or a transaction.
    kind kind,

    -- The line's stamp in microseconds since 1970, read as UTC unless `zoned`.
    stamp BIGINT,
    zoned BOOLEAN,
    -- What the stamp was cut down to, in microseconds: 1, 1000 or 1000000.
    resolution INTEGER,
    -- How long the statement, or for `finish` the attempt, took in microseconds.
    took BIGINT,
    -- The line was written before its statement ran, not after.
    ahead BOOLEAN,
    host UBIGINT,
    process UBIGINT,
    -- The line's place in its process, where the writer counts them, so that a gap shows.
    seq BIGINT,

    -- One sequence of work with one transaction at a time: a request, a thread, a connection.
    actor UBIGINT,
    -- Where the log names no such thing, what stands in for it. Others' lines may be mixed in.
    actor_guess ENUM ('entity', 'process'),
    -- What the line itself says about an open transaction.
    in_transaction BOOLEAN,
    -- The log has every BEGIN and every write, so that their absence means something.
    complete BOOLEAN,
    -- A lab trace: one order of all events, in which each enqueue names the state that it needs.
    exact BOOLEAN,
    -- The line's kind, row, state or request was inferred from values, so it proves nothing.
    inferred BOOLEAN,
    -- It is a span. It took effect between `stamp` and `stamp + resolution`, and neither its file
    -- nor its line says anything about order.
    traced BOOLEAN,

    -- hash(job_id). On a job's line with no id, hash(entity), and the checker tells jobs apart.
    -- A job's own reads and writes carry it too, but its own enqueues carry the new job's.
    job_key UBIGINT,
    -- The class or task. Needed on `published`, `start` and `finish`, wherever the line has it.
    job VARCHAR,
    -- Needed on the enqueue, `received`, `start` and `finish`.
    job_id VARCHAR,
    -- `job_key` is not from an id on this line.
    job_guess ENUM ('entity', 'time'),
    -- The framework may have logged this enqueue, and then held it until the commit.
    deferrable_enqueue BOOLEAN,
    -- So may the queue's client, whatever the framework's version: Sidekiq's transactional push.
    client_may_defer BOOLEAN,
    -- The job went to a test's stand-in for a queue, and the test's own transaction may enclose it.
    test_queue BOOLEAN,

    -- `order=4821`, with the type from noun(). An unknown half is empty: `user=`, `=4821`.
    entity VARCHAR,
    -- `status=paid`, as written or as observed. `missing` for a delete, and on an `observed`,
    -- `skip` or `finish` that did not find its row.
    state VARCHAR,
    -- Whether a write created its row. NULL where it may have.
    inserted BOOLEAN,
    -- A read that waits for uncommitted writes, such as FOR UPDATE.
    locking BOOLEAN,
    outcome outcome,
    -- The savepoint, the effect, the reason for a skip, the error, or an enqueue's source line.
    label VARCHAR,
    -- For a lab trace: the effects that an enqueued job should have, one on each line.
    expects VARCHAR,
    -- A name for the timeline's lane, where the log has a better one than request or worker.
    lane VARCHAR
);

-- What the tree of spans says about a job, and its events cannot.
CREATE TABLE traced_jobs (
    job_key UBIGINT,
    trace_id VARCHAR,
    language VARCHAR,
    -- Logs tell more about this job, so its spans made no events, and the rest of this row is NULL.
    logs_decide BOOLEAN,
    -- The row to report. In `events` a key that no span shows is a `?` and a number.
    entity VARCHAR,
    -- Why the job is not known to be safe, and whether it may then have run ahead of a commit.
    doubt VARCHAR,
    at_risk BOOLEAN,
    -- What it can be judged by. NULL if there is nothing to find, or its spans cannot be relied on.
    judged_by ENUM ('transaction', 'symptoms'),
    -- Its first attempt came to nothing, where a run of its class usually does something.
    gave_up BOOLEAN,
    -- Its request failed, or rolled back to a savepoint, after the write that the job needs.
    maybe_undone BOOLEAN,
    -- The surest that a finding can be.
    ceiling VARCHAR,
    -- Both the write and the job's read show their key. Otherwise they only share a table.
    same_row BOOLEAN,
    one_clock BOOLEAN,
    -- How far ahead the worker's clock may be, in microseconds.
    clock_lead BIGINT,
    -- Spans are missing: its own, or enough of others' to put its own in doubt.
    lossy BOOLEAN
);
