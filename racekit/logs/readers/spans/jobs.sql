-- Joins producers and consumers into jobs. Each span names at most one other of the same job, and
-- the one that names none is the job's first.
CREATE TEMP TABLE messages AS
WITH RECURSIVE own AS MATERIALIZED (
    SELECT
        id, parent, role, unit, producer, sender, began, ended, service, host, instance, failed, file, line,
        trace_id, links, job, job_id, backend_id, batch_size, outcome, may_hold,
        -- A short id is a counter, which other queues use too.
        if(length(job_id) >= 16, job_id, NULL) AS unique_id
    FROM placed WHERE role IN ('producer', 'consumer')
),
producers AS MATERIALIZED (FROM own WHERE role = 'producer'),
consumers AS MATERIALIZED (FROM own WHERE role = 'consumer'),
first_producers AS MATERIALIZED (
    SELECT unique_id, arg_min(id, began) AS id, count(*) FILTER (is_request) AS requests
    FROM producers JOIN (SELECT unit, role = 'server' AS is_request FROM units) USING (unit)
    WHERE unique_id IS NOT NULL GROUP BY unique_id
),
-- A consumer of several messages is tied to none, since its reads may be for any of them.
linked AS (
    SELECT consumer.id, min(producers.id) AS producer, count(DISTINCT link) AS links
    FROM (SELECT id, unnest(links) AS link FROM consumers) AS consumer
    LEFT JOIN producers ON producers.id = link
    GROUP BY consumer.id
),
receipts AS (
    SELECT id, parent AS producer FROM placed WHERE role = 'other' AND parent IN (SELECT id FROM producers)
),
-- Active Job's span may end long before its backend's begins. Only its consumer has both ids.
wrapped AS (
    SELECT backend_id AS unique_id, min(first.id) AS id
    FROM consumers JOIN first_producers AS first USING (unique_id)
    WHERE backend_id <> consumers.job_id GROUP BY backend_id
),
ties AS MATERIALIZED (
    SELECT span.id, CASE
        WHEN above.role = 'producer' THEN above.id
        WHEN linked.links = 1 AND linked.producer IS NOT NULL THEN linked.producer
        WHEN first.requests <= 1 THEN first.id
        -- One library's span around another's, as opposed to a job that calls another inline.
        WHEN above.role = 'consumer' AND (above.job_id = span.job_id OR above.job_id = span.backend_id
            OR above.job_id IS NULL OR span.job_id IS NULL OR above.job = span.job) THEN above.id
        -- A span for the sending or for the receipt may stand between the two.
        WHEN linked.id IS NULL THEN coalesce(span.sender, receipts.producer)
    END AS earlier
    FROM consumers AS span
    LEFT JOIN own AS above ON above.id = span.parent
    LEFT JOIN receipts ON receipts.id = span.parent
    LEFT JOIN linked ON linked.id = span.id
    LEFT JOIN first_producers AS first ON first.unique_id = span.unique_id
    UNION ALL
    SELECT span.id, CASE
        WHEN span.producer IS NOT NULL THEN span.producer
        -- A retry, sent by the attempt that failed or by a scheduler.
        WHEN unit.role = 'consumer' AND unit.job_id = span.job_id AND (span.unique_id IS NOT NULL OR run.job = span.job)
            THEN unit.unit
        WHEN unit.role NOT IN ('server', 'consumer') AND first.id <> span.id THEN first.id
        ELSE nullif(wrapped.id, span.id)
    END
    FROM producers AS span
    JOIN units AS unit USING (unit)
    LEFT JOIN consumers AS run ON run.id = span.unit
    LEFT JOIN first_producers AS first ON first.unique_id = span.unique_id
    LEFT JOIN wrapped ON wrapped.unique_id = span.unique_id
),
later_ties AS MATERIALIZED (FROM ties WHERE earlier IS NOT NULL),
walk AS (
    SELECT id, id AS first FROM ties WHERE earlier IS NULL
    UNION ALL
    SELECT tie.id, walk.first FROM later_ties AS tie JOIN walk ON walk.id = tie.earlier
)
SELECT own.* EXCLUDE (links, parent, sender), coalesce(first, id) AS first FROM own LEFT JOIN walk USING (id);

-- Each span of a consumer, with its job. One producer with no id may send many jobs.
CREATE TEMP TABLE consumptions AS
SELECT
    run.*,
    hash(run.first, if(first.job_id IS NULL OR first.batch_size > 1, run.job_id, NULL)) AS job_key
FROM messages AS run JOIN messages AS first ON first.id = run.first
WHERE run.role = 'consumer';

-- Sidekiq's span and the Active Job span inside it are one attempt.
CREATE TEMP TABLE span_attempts AS
WITH marked AS (
    SELECT
        run.job_key, run.unit, run.began, run.ended, run.outcome, run.file, run.line, run.host,
        run.service, run.instance, failure, tick, torn OR dropped AS lossy, sampled, first_call,
        coalesce(run.ended > max(run.ended) OVER (
            PARTITION BY job_key ORDER BY run.began, run.ended DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ), true) AS is_new
    FROM consumptions AS run JOIN units USING (unit)
)
SELECT *, count(*) FILTER (is_new) OVER (PARTITION BY job_key ORDER BY began, ended DESC) AS attempt
FROM marked;

CREATE TEMP TABLE span_jobs AS
WITH runs AS (
    SELECT first, job_key, arg_min(job, began) AS job, arg_max(job_id, [length(job_id), -began]) AS job_id
    FROM consumptions GROUP BY ALL
),
-- The innermost producer is the one that hands the job over.
pushes AS (
    SELECT push.first, arg_max(push.id, [(push.may_hold IS NOT true)::INTEGER, (push.producer IS NOT NULL)::INTEGER, -push.began]) AS push
    FROM messages AS push JOIN messages AS first ON first.id = push.first AND first.unit = push.unit
    WHERE push.role = 'producer' AND first.role = 'producer'
    GROUP BY push.first
)
SELECT
    coalesce(runs.job_key, hash(first.id, NULL::VARCHAR)) AS job_key,
    if(first.job_id IS NULL OR first.role = 'consumer', coalesce(runs.job, first.job), first.job) AS job,
    if(first.batch_size > 1, runs.job_id, coalesce(first.job_id, runs.job_id)) AS job_id,
    first.trace_id,
    push,
    if(push IS NULL, NULL, first.unit) AS enqueuer,
    first.unit AS first_unit,
    runs.job_key IS NOT NULL AS ran,
    coalesce(first.batch_size > count(*) OVER (PARTITION BY first.id), false) AS short_batch
FROM messages AS first
LEFT JOIN runs ON runs.first = first.id
LEFT JOIN pushes ON pushes.first = first.id
WHERE first.id = first.first;
