-- Writes down for the checker what the spans show.

-- name: tables
-- `log_key` is the job's key in the logs, if it is there too.
CREATE TEMP TABLE shared_jobs (job_key UBIGINT, log_key UBIGINT, logs_decide BOOLEAN, entity VARCHAR);

-- name: shared_with_logs
-- A job in both counts once, and goes by the source that shows more of its transaction.
INSERT INTO shared_jobs
WITH logged AS (
    SELECT
        job_key AS log_key, any_value(job_id) AS job_id, list(DISTINCT job) AS classes,
        bool_or(kind = 'published' AND seq IS NOT NULL) AS recorded,
        bool_or(kind = 'published') AS published,
        bool_or(kind IN ('observed', 'skip')) AS says_what_it_saw,
        min(entity) FILTER (entity NOT LIKE '=%' AND entity NOT LIKE '%=' AND kind NOT IN ('read', 'write')) AS entity
    FROM events WHERE job_key IS NOT NULL AND kind IS NOT NULL AND exact IS NOT true GROUP BY job_key
)
SELECT job_key, log_key, recorded OR push IS NULL OR (
    (unreliable IS NOT NULL OR NOT shows_transactions OR NOT ran)
    AND (says_what_it_saw OR EXISTS (FROM events WHERE kind = 'commit' OR in_transaction IS NOT NULL))
    AND (published OR NOT shows_transactions)
), logged.entity
FROM span_evidence JOIN logged USING (job_id)
-- A short id is a counter, which other queues use too.
WHERE length(job_id) >= 16 OR list_contains(classes, job)
QUALIFY row_number() OVER (PARTITION BY log_key ORDER BY began) = 1
    AND row_number() OVER (PARTITION BY job_key ORDER BY log_key) = 1;

-- A write stays, since it may be the one that another job needs.
UPDATE events SET job_key = NULL, kind = if(kind = 'write', kind, NULL)
WHERE job_key IN (SELECT log_key FROM shared_jobs WHERE NOT logs_decide);

INSERT INTO traced_jobs BY NAME
SELECT log_key AS job_key, trace_id, language, logs_decide
FROM shared_jobs JOIN span_evidence USING (job_key) WHERE logs_decide;

DELETE FROM span_evidence WHERE job_key IN (SELECT job_key FROM shared_jobs WHERE logs_decide);
UPDATE span_evidence SET entity = shared_jobs.entity
FROM shared_jobs WHERE span_evidence.job_key = shared_jobs.job_key AND span_evidence.entity IS NULL;

-- name: write
INSERT INTO traced_jobs BY NAME
SELECT
    job_key, trace_id, language, false AS logs_decide, entity, doubt, at_risk, judged_by, gave_up,
    maybe_undone, ceiling, same_row IS true AS same_row, one_clock, clock_lead, lossy
FROM span_evidence;

INSERT INTO events BY NAME
WITH judged AS MATERIALIZED (FROM span_evidence WHERE judged_by IS NOT NULL),
-- Steps that begin in one tick are a microsecond apart, which keeps them in order.
steps AS MATERIALIZED (
    SELECT
        step.*, host, shows_transactions,
        step.began + row_number() OVER (PARTITION BY unit, step.began ORDER BY step) - 1 AS stamp
    FROM span_steps AS step JOIN enqueuers USING (unit)
    WHERE unit IN (SELECT enqueuer FROM judged) AND kind NOT IN ('read', 'connect')
),
attempts AS MATERIALIZED (
    SELECT
        job_key, min(began) AS began, max(ended) AS ended, any_value(tick) AS tick,
        arg_min(file, began) AS file, arg_min(line, began) AS line, any_value(host) AS host,
        bool_or(failure IS NOT NULL) AS failed, min(failure.error) AS error,
        bool_or(failure.not_found) AS not_found, min(outcome) AS outcome
    FROM span_attempts GROUP BY job_key, attempt
),
happenings AS (
    SELECT
        'published' AS kind, job_key, job, job_id, job.file, job.line, job.host, job.tick AS resolution,
        coalesce(steps.stamp, job.began) AS stamp, job.actor, true AS complete,
        if(job.shows_transactions, inside, NULL) AS in_transaction,
        may_hold AND inside AS deferrable_enqueue,
        if(judged_by IS NULL, entity, row.type || '=' || row.matched_key) AS entity
    FROM span_evidence AS job LEFT JOIN steps ON steps.id = push
    WHERE push IS NOT NULL

    UNION ALL BY NAME
    SELECT
        kind, step.file, step.line, host, stamp, step.actor, true AS complete, label, inserted,
        0 AS took, least(step.ended - step.began + tick, 2e9) AS resolution,
        CASE WHEN shows_transactions THEN
            (opened OR begins_unseen) AND coalesce(step.database = stretches.database, true)
        END AS in_transaction,
        type || '=' || coalesce(key, '?' || step.unit) AS entity,
        if(deleted, 'missing', NULL) AS state
    FROM steps AS step JOIN stretches USING (stretch)
    WHERE kind <> 'published' AND NOT (kind = 'write' AND (failed OR producer IS NOT NULL))

    UNION ALL BY NAME
    SELECT
        'responded' AS kind, file, line, host, ended AS stamp, tick AS resolution, unit AS actor,
        if(failure IS NULL, 'done', 'raised') AS outcome, if(failure IS NULL, NULL, 'with an error') AS label
    FROM enqueuers WHERE unit IN (SELECT enqueuer FROM judged WHERE judged_by = 'symptoms')

    UNION ALL BY NAME
    SELECT 'start' AS kind, job_key, job, job_id, run.file, run.line, run.host, run.began AS stamp, run.tick AS resolution
    FROM attempts AS run JOIN span_evidence USING (job_key)

    UNION ALL BY NAME
    SELECT
        'finish' AS kind, job_key, job, job_id, run.file, run.line, run.host, run.ended AS stamp,
        run.tick AS resolution, run.ended - run.began AS took, error AS label,
        if(run.failed, coalesce(outcome::VARCHAR, 'failed'), 'done') AS outcome,
        if(run.not_found, 'missing', NULL) AS state
    FROM attempts AS run JOIN span_evidence USING (job_key)

    UNION ALL BY NAME
    SELECT
        'read' AS kind, job_key, file, line, host, began AS stamp, 0 AS took, locking,
        least(ended - began + tick, 2e9) AS resolution, type || '=' || matched_key AS entity
    FROM job_reads SEMI JOIN judged USING (job_key)

    UNION ALL BY NAME
    -- A read of some other table only says that the job's reads are in view.
    SELECT 'read' AS kind, job_key, run.file, run.line, run.host, run.began + 1 AS stamp, run.tick AS resolution
    FROM attempts AS run SEMI JOIN (FROM judged WHERE shows_reads AND first_read IS NULL) USING (job_key)

    UNION ALL BY NAME
    SELECT 'write' AS kind, job_key, site[1] AS file, site[2] AS line, host, work.began AS stamp, tick AS resolution
    FROM span_work AS work JOIN span_attempts USING (unit) SEMI JOIN judged USING (job_key)
)
SELECT *, true AS zoned, true AS traced FROM happenings;

-- name: tidy
-- The checker needs the memory.
DROP VIEW sent;
DROP TABLE spans;
DROP TABLE placed;
DROP TABLE units;
DROP TABLE messages;
DROP TABLE consumptions;
DROP TABLE span_statements;
DROP TABLE span_steps;
DROP TABLE span_evidence;
