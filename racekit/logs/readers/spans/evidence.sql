-- Sums up what each job's spans show, and what they lack.

CREATE TEMP TABLE enqueuers AS
WITH steps AS (
    SELECT
        unit,
        bool_or(is_tangled) AS is_tangled,
        coalesce(bool_or(muddles), false) AS muddled,
        bool_or(is_boundary) AS has_boundary,
        bool_and(shows_all) FILTER (kind = 'write') AS writes_in_view,
        bool_or(kind = 'write') AS writes,
        -- A spare ROLLBACK is common, as when a pool takes its connection back.
        coalesce(bool_or(shows_begin) FILTER (is_boundary) AND count(*) FILTER (kind = 'begin')
            NOT BETWEEN count(*) FILTER (kind = 'commit') AND count(*) FILTER (kind IN ('commit', 'rollback')), false)
            AS unbalanced,
        count(*) FILTER (kind = 'savepoint') > count(*) FILTER (kind IN ('release', 'rollback-to'))
            AS leaves_savepoint,
        max(ended) FILTER (kind IN ('commit', 'rollback')) AS last_ending,
        max(ended) FILTER (kind <> 'published') AS last_statement_ended,
        max(began) FILTER (kind IN ('rollback', 'rollback-to')) AS last_undoing
    FROM span_steps GROUP BY unit
),
services AS (SELECT service, bool_or(shows_all) AS shows_all, bool_or(shows_begin) AS shows_begin FROM drivers GROUP BY service)
SELECT
    units.*, steps.* EXCLUDE (unit, has_boundary, writes_in_view),
    has_boundary OR coalesce(writes_in_view, services.shows_all, false) AS shows_transactions,
    services.service IS NULL AS hides_sql,
    -- Rails sends BEGIN only with the first statement.
    language = 'ruby' OR NOT services.shows_begin AS begins_late
FROM steps JOIN units USING (unit) LEFT JOIN services USING (service);

-- A missing span with no children leaves no sign. So where several traces show losses, all are in doubt.
CREATE TEMP TABLE span_loss AS
WITH damage AS (
    SELECT units.torn OR unbalanced IS true AS damaged
    FROM units LEFT JOIN enqueuers USING (unit)
)
SELECT count(*) FILTER (damaged) >= greatest(2, count(*) / 100) OR EXISTS (
    -- What an unfinished last line has lost is the end of its traces, which does show.
    SELECT file FROM spans GROUP BY file HAVING min(line) FILTER (id IS NULL) < max(line) FILTER (id IS NOT NULL)
) AS lossy
FROM damage;

CREATE TEMP TABLE enqueues AS
WITH pushes AS MATERIALIZED (FROM span_steps WHERE kind = 'published'),
turns AS MATERIALIZED (FROM span_steps WHERE kind NOT IN ('published', 'connect', 'read', 'write')),
-- The enqueue began in the same tick as a step that it must be put before or after, or during a COMMIT.
tied AS (
    SELECT push.id FROM pushes AS push
    SEMI JOIN turns AS turn ON turn.actor = push.actor AND (
        (turn.began = push.began AND turn.is_brief = push.is_brief)
        OR (turn.kind = 'commit' AND turn.began < push.began AND push.began + push.tick < turn.ended)
    )
),
-- Some transaction of the unit was open, whichever branch it was on.
amid AS (
    SELECT push.id
    FROM pushes AS push JOIN turns AS turn USING (unit)
    WHERE push.is_tangled AND turn.step < push.step AND turn.is_boundary
    GROUP BY push.id HAVING sum(if(turn.kind = 'begin', 1, -1)) > 0
),
-- A BEGIN that was given no context, as by Go's db.Begin(), is a trace by itself.
adrift AS (
    SELECT push.id
    FROM (SELECT id, pushes.began, service, host, instance, units.began AS since FROM pushes JOIN units USING (unit)) AS push
    ASOF JOIN (
        SELECT hash(service, host, instance) AS process, began FROM spans
        WHERE role = 'statement' AND parent IS NULL AND upper(statement[:5]) IN ('BEGIN', 'START')
    ) AS stray ON stray.process = hash(push.service, push.host, push.instance) AND push.began >= stray.began
    WHERE stray.began >= since
),
knotted AS (
    SELECT actor FROM stretches WHERE opened <> (ending IS NOT NULL) AND unit IN (SELECT unit FROM enqueuers WHERE is_tangled)
)
SELECT
    push.id AS push, push.trace, push.actor, push.step, push.began, push.ended, push.failed, push.file, push.line,
    coalesce(opened OR (begins_unseen AND first_write < push.step), false) AS inside,
    -- A queue that is a table stores its job with a statement of its own.
    push.id IN (SELECT producer FROM span_steps WHERE kind = 'write' AND producer IS NOT NULL)
        OR messages.may_hold IS true AS may_hold,
    CASE
        WHEN enqueuer.torn OR muddled OR unbalanced OR enqueuer.role = 'producer' THEN 'partial-trace'
        WHEN NOT shows_transactions THEN NULL
        WHEN push.id IN (FROM tied) THEN if(push.tick > 1, 'coarse-times', 'overlapping-transactions')
        WHEN push.actor IN (FROM knotted) OR (NOT inside AND push.id IN (FROM amid))
            OR (opening_branch NOT IN (push.branch, push.unit)) THEN 'overlapping-transactions'
        WHEN inside AND (ending IS NULL OR ends_unknown) THEN 'unfinished-transaction'
        WHEN inside THEN if(first_write IS NULL, 'no-write', NULL)
        -- An ending follows whose BEGIN is missing.
        WHEN ending IS NOT NULL AND NOT begins_unseen AND first_write IS NOT NULL THEN 'partial-trace'
        WHEN first_write IS NOT NULL AND push.id IN (FROM adrift) THEN 'partial-trace'
        -- With no BEGIN, a write that no COMMIT follows may or may not have committed by itself.
        WHEN first_write < push.step AND NOT EXISTS (FROM drivers WHERE service = enqueuer.service AND shows_begin)
            THEN 'unfinished-transaction'
        WHEN push.unit IN (SELECT unit FROM stretches WHERE hides_write) THEN 'no-commit-spans'
    END AS obstacle,
    inside AND NOT opened AS guessed_inside,
    -- Hibernate holds its writes back until the commit.
    begins_unseen AND first_write > push.step AS before_flush,
    -- The transaction may have ended before the enqueue, and another have begun after it.
    inside AND last_statement > push.step AS may_be_two,
    inside AND (
        takes_connection OR stretches.backdated IS true OR runs_in_parallel IS true OR push.is_tangled
        OR (ending = 'commit' AND push.ended > ending_began + push.tick) IS true
    ) AS is_blurred
FROM pushes AS push
JOIN stretches USING (stretch)
JOIN enqueuers AS enqueuer ON enqueuer.unit = push.unit
JOIN messages ON messages.id = push.id;

-- Each read by a job of a table that its enqueuer wrote, unless the keys show two different rows.
CREATE TEMP TABLE job_reads AS
WITH writes AS MATERIALIZED (
    SELECT unit, type, key, step, inserted, database FROM span_steps
    WHERE kind = 'write' AND NOT failed AND type IS NOT NULL AND producer IS NULL
),
tables AS (
    SELECT
        unit, type, count(*) AS writes, min(step) AS first_write, max(step) AS last_write,
        bool_or(key IS NULL) AS some_keyless, bool_or(inserted) AS inserts, bool_and(inserted) AS only_inserts,
        arg_max(key, step) AS last_key,
        count(DISTINCT key) = 1 AND NOT some_keyless AS one_key
    FROM writes GROUP BY unit, type
)
SELECT
    job.job_key, read.began, read.ended, read.file, read.line, read.locking, read.type, read.by_key, run.tick, run.host,
    tables.* EXCLUDE (unit, type, some_keyless, last_key, one_key),
    exact.key IS NOT NULL AND coalesce(exact.database = read.database, true) AS same_row,
    coalesce(exact.key, if(some_keyless, '?' || enqueuer, last_key)) AS matched_key,
    coalesce(read.key, if(one_key, last_key, NULL)) AS shown_key
FROM span_statements AS read
JOIN span_attempts AS run USING (unit)
JOIN span_jobs AS job USING (job_key)
JOIN tables ON tables.unit = job.enqueuer AND tables.type = read.type
LEFT JOIN (
    SELECT unit, type, key, min(database) AS database FROM writes WHERE key IS NOT NULL GROUP BY ALL
) AS exact
    ON exact.unit = job.enqueuer AND exact.type = read.type AND exact.key = read.key
WHERE read.kind = 'read' AND NOT read.failed AND (read.key IS NULL OR some_keyless OR exact.key IS NOT NULL);

-- The jobs that read a table which some other part of their trace may have been writing at the
-- enqueue, as when one service calls another from inside a transaction.
CREATE TEMP TABLE amid_others AS
WITH writers AS (
    SELECT
        trace, unit, list(DISTINCT type) FILTER (kind = 'write') AS types,
        min(statement.began) FILTER (kind = 'write') AS since,
        if(
            bool_and(shows_all) FILTER (kind = 'write'),
            max(statement.ended) FILTER (kind IN ('commit', 'rollback')),
            any_value(units.ended)
        ) AS until
    FROM span_statements AS statement
    JOIN units USING (unit)
    JOIN drivers ON drivers.service = statement.service AND drivers.scope IS NOT DISTINCT FROM statement.scope
    WHERE kind IN ('write', 'commit', 'rollback')
    GROUP BY trace, unit
)
SELECT DISTINCT job.job_key
FROM span_jobs AS job
JOIN enqueues AS enqueue USING (push)
JOIN writers ON writers.trace = enqueue.trace AND writers.unit <> job.enqueuer
JOIN span_attempts AS run USING (job_key)
JOIN span_statements AS read ON read.unit = run.unit AND read.unit <> writers.unit
WHERE NOT inside AND enqueue.began BETWEEN since AND until AND list_contains(types, read.type);

-- When each run first did something that others can see.
CREATE TEMP TABLE span_work AS
SELECT unit, min(began) AS began, arg_min([file, line], began) AS site FROM (
    SELECT unit, began, file, line FROM span_statements WHERE kind = 'write' AND producer IS NULL
    UNION ALL SELECT unit, began, file, line FROM placed WHERE role = 'call' AND producer IS NULL
    UNION ALL SELECT unit, began, file, line FROM messages WHERE role = 'producer' AND id = first
)
WHERE unit IN (SELECT unit FROM span_attempts)
GROUP BY unit;

-- The key that follows a table's name in a path: /orders/4821/checkout for the table shop_order.
CREATE TEMP MACRO row_in_path(path, type) AS list_filter(
    list_transform(
        regexp_extract_all(split_part(path, '?', 1), '[A-Za-z_-]+/(?:\d+|[0-9a-fA-F-]{32,36})(?:/|$)'),
        lambda pair: {'type': noun(replace(split_part(pair, '/', 1), '-', '_')), 'key': split_part(pair, '/', 2)}
    ),
    lambda pair: ends_with('_' || type, '_' || pair.type)
)[1];

CREATE TEMP TABLE span_evidence AS
WITH runs AS (
    SELECT
        job_key,
        min(run.began) AS started,
        bool_or(lossy) AS run_lossy,
        bool_or(sampled) AS run_sampled,
        arg_min({'host': host, 'service': service, 'instance': instance, 'ended': ended}, run.began) AS worker,
        min(host) = max(host) AND count(host) = count(*) AS on_one_host,
        coalesce(bool_or(work.unit IS NOT NULL) FILTER (attempt = 1), false) AS first_worked,
        coalesce(bool_or(failure IS NOT NULL) FILTER (attempt = 1), false) AS first_failed,
        coalesce(bool_or(failure.not_found) FILTER (attempt = 1), false) AS not_found,
        bool_or(work.unit IS NOT NULL) AS worked
    FROM span_attempts AS run LEFT JOIN span_work AS work USING (unit)
    GROUP BY job_key
),
reads AS (
    SELECT
        job_key, min(began) AS first_read, bool_and(same_row) AS same_row,
        bool_and(only_inserts AND by_key IS true) AS loads_new_row,
        min(first_write) AS first_write, max(last_write) AS last_write,
        arg_min({
            'type': type, 'matched_key': matched_key, 'shown_key': shown_key, 'is_one_update': writes = 1 AND NOT inserts
        }, began) AS row
    FROM job_reads GROUP BY job_key
),
-- Where the job's reads do not show, the request's only written table stands in for them.
lone_writes AS (
    SELECT unit, {
        'type': any_value(type), 'matched_key': coalesce(any_value(key), '?' || unit), 'shown_key': any_value(key),
        'is_one_update': NOT bool_or(inserted)
    } AS row
    FROM span_steps WHERE kind = 'write' AND producer IS NULL GROUP BY unit HAVING count(*) = 1
),
readers AS (
    SELECT DISTINCT job_key FROM span_attempts SEMI JOIN (FROM span_statements WHERE kind = 'read' AND type IS NOT NULL) USING (unit)
),
gathered AS (
    SELECT
        job.*, enqueue.* EXCLUDE (push), runs.* EXCLUDE (job_key), reads.* EXCLUDE (job_key, row),
        readers.job_key IS NOT NULL AS shows_reads,
        coalesce(reads.row, if(shows_reads, NULL, lone_writes.row)) AS row,
        request.path, request.host, request.tick, request.shows_transactions, request.begins_late,
        request.leaves_savepoint,
        -- Its code may go on after the response.
        if(obstacle = 'coarse-times', request.last_ending, greatest(request.ended, request.last_statement_ended)) AS request_ended,
        request.hides_sql,
        request.writes OR request.hides_sql AS request_writes,
        request.failure IS NOT NULL OR (request.last_undoing >= enqueue.began) IS true AS maybe_undone,
        top.language,
        top.sampled OR run_sampled IS true AS sampled,
        top.dropped OR run_lossy IS true OR short_batch OR span_loss.lossy AS lossy,
        (on_one_host AND worker.host = request.host AND NOT (request.pooled AND worker.service = request.service))
            IS true AS one_clock,
        -- No job starts before its enqueue, so the shortest wait bounds the lead of a worker's clock.
        if(one_clock, 0, greatest(0, min(started - enqueue.began) OVER (
            PARTITION BY request.service, request.host, worker.service, worker.host
        ))) AS clock_lead,
        -- It ran within the call that enqueued it, and so perhaps on the caller's connection.
        (worker.service = request.service AND worker.instance = request.instance
            AND started >= enqueue.began AND worker.ended <= enqueue.ended + request.tick) IS true AS ran_inline,
        ran AND (not_found OR NOT first_worked AND (
            first_failed OR avg(worked::INTEGER) OVER (PARTITION BY job.job) >= 0.2
        )) AS gave_up
    FROM span_jobs AS job
    CROSS JOIN span_loss
    JOIN units AS top ON top.unit = job.first_unit
    LEFT JOIN enqueues AS enqueue USING (push)
    LEFT JOIN enqueuers AS request ON request.unit = job.enqueuer
    LEFT JOIN runs USING (job_key)
    LEFT JOIN reads USING (job_key)
    LEFT JOIN readers USING (job_key)
    LEFT JOIN lone_writes ON lone_writes.unit = job.enqueuer
),
weighed AS (
    SELECT
        *,
        CASE
            WHEN push IS NULL THEN 'no-enqueue'
            WHEN obstacle IS NOT NULL THEN obstacle
            -- An enqueue that raised may have sent nothing.
            WHEN failed AND NOT ran THEN 'partial-trace'
            WHEN ran_inline AND (inside OR NOT shows_transactions) THEN 'ran-inline'
        END AS unreliable,
        job_key IN (FROM amid_others) AS amid_another,
        -- The job reads a table that its request wrote, or the spans do not show that it does not.
        first_read IS NOT NULL OR hides_sql OR (NOT shows_reads AND request_writes) AS may_need_a_write,
        -- A transaction is over when its request is. A symptom outweighs the order of two clocks.
        (coalesce(first_read, started) - if(gave_up, clock_lead, 0) > request_ended + tick
            AND NOT maybe_undone AND NOT lossy) IS true AS looked_after_request
    FROM gathered
)
SELECT
    *,
    CASE
        WHEN unreliable NOT IN ('coarse-times', 'no-commit-spans') THEN NULL
        WHEN shows_transactions AND unreliable IS NULL
            THEN if(inside OR (gave_up AND first_read IS NOT NULL), 'transaction', NULL)
        WHEN gave_up AND may_need_a_write AND NOT looked_after_request THEN 'symptoms'
    END AS judged_by,
    CASE
        WHEN unreliable IS NOT NULL THEN unreliable
        WHEN amid_another THEN 'overlapping-transactions'
        WHEN NOT shows_transactions THEN 'no-commit-spans'
        WHEN NOT inside AND (begins_late AND last_write > step OR before_flush AND NOT shows_reads) THEN 'before-next-write'
        WHEN lossy OR NOT ran THEN 'partial-trace'
        WHEN sampled THEN 'sampled-trace'
    END AS doubt,
    CASE
        WHEN unreliable = 'coarse-times' THEN NOT looked_after_request
        WHEN unreliable IS NOT NULL OR lossy THEN true
        WHEN doubt = 'no-commit-spans' THEN request_writes AND NOT looked_after_request
            -- It loaded a new row and went on to do its work, so that row had been committed.
            AND (loads_new_row AND first_worked AND NOT first_failed AND NOT maybe_undone) IS NOT true
        WHEN doubt = 'before-next-write' THEN NOT looked_after_request
        ELSE doubt = 'overlapping-transactions' OR inside
    END AS at_risk,
    CASE
        WHEN judged_by IS NULL THEN NULL
        WHEN may_be_two AND (lossy OR (guessed_inside AND NOT gave_up)) THEN 'suspect'
        -- The missing span may be a rollback to that savepoint.
        WHEN leaves_savepoint AND lossy THEN 'suspect'
        WHEN lossy OR leaves_savepoint OR guessed_inside OR is_blurred OR NOT ran THEN 'likely'
        ELSE 'proven'
    END AS ceiling,
    -- Only the jobs that are reported need their row.
    CASE WHEN judged_by IS NULL AND doubt IS NULL THEN NULL ELSE list_transform([row_in_path(path, row.type)], lambda named: CASE
        WHEN row.shown_key IS NOT NULL THEN entity_of(coalesce(named.type, row.type), row.shown_key)
        WHEN row.is_one_update AND named IS NOT NULL THEN entity_of(named.type, named.key)
    END)[1] END AS entity
FROM weighed;
