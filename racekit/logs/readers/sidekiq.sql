-- Sidekiq's log: its lines, and then the attempts that they tell of.

-- name: table
-- An attempt is spread over several lines, so they wait here until all of them have been read.
CREATE TABLE sidekiq_lines AS
SELECT
    *,
    NULL::VARCHAR AS form,
    NULL::VARCHAR AS jid,
    NULL::VARCHAR AS class,
    NULL::BOOLEAN AS called_directly,
    -- The `process` of those of Rails' lines on the same output that name no pid.
    NULL::UBIGINT AS output
FROM events
LIMIT 0;

-- name: lines
INSERT INTO sidekiq_lines BY NAME
WITH candidates AS (
    SELECT
        line, host, source, text, starts_with(text, '{') AS is_json,
        stamp AS outer_stamp, zoned AS outer_zoned, resolution AS outer_resolution
    FROM block
    WHERE contains(text, ' tid=') OR contains(text, '"tid":')
),
parsed AS MATERIALIZED (
    SELECT
        *,
        CASE WHEN is_json THEN try(json_transform(text, '{
            "ts": "VARCHAR", "pid": "VARCHAR", "tid": "VARCHAR", "lvl": "VARCHAR", "msg": "VARCHAR",
            "ctx": {"class": "VARCHAR", "jid": "VARCHAR", "elapsed": "VARCHAR", "job": "JSON"}
        }')) END AS object,
        -- The level comes after the context until Sidekiq 8, and first from then on.
        CASE WHEN NOT is_json THEN regexp_extract(
            rails_before(text, ': '), '^(?:[A-Z]+ +)?(?:(\d[^=]*) )?pid=(\d+) tid=(\w+)(.*)',
            ['ts', 'pid', 'tid', 'context']
        ) END AS head
    FROM candidates
),
fields AS (
    SELECT
        line, host, outer_stamp, outer_zoned, outer_resolution,
        nullif(coalesce(object.ts, head.ts), '') AS time,
        hash(host, source, coalesce(object.pid, head.pid)) AS process,
        hash(host, source, NULL::VARCHAR) AS output,
        hash(process, coalesce(object.tid, head.tid)) AS actor,
        coalesce(object.ctx.class, rails_before(rails_after(head.context, ' class='), ' ')) AS class,
        coalesce(object.ctx.jid, rails_before(rails_after(head.context, ' jid='), ' ')) AS jid,
        coalesce(object.ctx.elapsed, rails_before(rails_after(head.context, ' elapsed='), ' ')) AS elapsed,
        regexp_replace(
            rtrim(coalesce(object.msg, rails_after(text, ': '), '')), '^(\[[^\]]*\] )+|\x1b\[[\d;]*m', '', 'g'
        ) AS message,
        -- The failed job's hash: a message of its own at first, and later the error's context.
        CASE WHEN contains(text, 'Job raised exception') THEN regexp_replace(
            coalesce(object.ctx.job::VARCHAR, object.msg, text), '" ?=> ?', '":', 'g'
        ) END AS payload
    FROM parsed
    WHERE head.tid <> '' OR (object.tid IS NOT NULL AND object.lvl IS NOT NULL AND object.msg IS NOT NULL)
),
lines AS (SELECT *, $stamp_columns FROM fields),
$messages,
failures AS (
    SELECT
        *,
        CASE WHEN payload IS NOT NULL THEN
            rails_argument(regexp_extract(payload, '"(?:arguments|args)":\[((?:[^{]|\{"[^j]).*)', 1))
        END AS argument,
        regexp_extract(payload, '"retry":(\w+)', 1) AS retries,
        coalesce(try_cast(regexp_extract(payload, '"retry_count":(\d+)', 1) AS INTEGER) + 1, 0) AS retried,
        form IS NULL AND jid IS NULL AND NOT starts_with(message, '{')
            AND regexp_matches(message, '^[A-Z][\w:]*: |\([A-Z][\w:]*\)(\n|$)')
            -- semantic_logger puts the error on the line that ends the job.
            OR regexp_matches(message, '^fail [A-Z][\w:]*: ') AS is_error,
        CASE WHEN is_error THEN rails_missing_row(message) END AS missing
    FROM messages
)
SELECT
    $file AS file,
    line, kind, host, process, actor, job, inserted, locking, in_transaction, called_directly,
    client_may_defer, output,
    coalesce(stamp, outer_stamp) AS stamp,
    if(stamp IS NULL, outer_zoned, zoned) AS zoned,
    if(stamp IS NULL, outer_resolution, resolution) AS resolution,
    CASE
        WHEN message IN ('start', 'done', 'fail') THEN message
        WHEN is_error AND starts_with(message, 'fail ') THEN 'fail'
        WHEN payload IS NOT NULL OR is_error THEN 'exception'
        WHEN regexp_matches(message, '^(Adding dead |Retries exhausted)') THEN 'dead'
        ELSE form::VARCHAR
    END AS form,
    coalesce(jid, nullif(regexp_extract(payload, '"jid":"(\w+)', 1), '')) AS jid,
    coalesce(
        class,
        nullif(regexp_extract(payload, '"wrapped":"([\w:]+)', 1), ''),
        nullif(regexp_extract(payload, '"class":"([\w:]+)', 1), '')
    ) AS class,
    coalesce(named_id, nullif(regexp_extract(payload, '"job_id":"([\w-]+)", ?"provider', 1), '')) AS job_id,
    coalesce(took, rails_micros(try_cast(elapsed AS DOUBLE) * 1000)) AS took,
    CASE
        WHEN missing IS NOT NULL THEN entity_of(noun(missing.type), missing.key)
        WHEN argument IS NOT NULL THEN entity_of(noun(argument.type), argument.key)
        ELSE entity
    END AS entity,
    if(is_error AND rails_not_found(message), 'missing', state) AS state,
    CASE
        WHEN retries <> '' THEN if(
            retried >= CASE retries WHEN 'true' THEN 25 WHEN 'false' THEN 0 ELSE try_cast(retries AS INTEGER) END,
            'raised',
            'retry'
        )
        ELSE outcome
    END AS outcome,
    if(is_error, regexp_replace(rails_before(message, chr(10)), '^fail ', '')[:200], label) AS label
FROM failures;

-- name: lend_times
-- Rails 8 writes no times, but each of its lines was written between the two of Sidekiq's around it.
UPDATE events
SET stamp = bounds.stamp, zoned = bounds.zoned, resolution = bounds.width,
    took = if(kind = 'finish', took, NULL)
FROM (
    WITH untimed AS (
        SELECT file, line, process FROM events WHERE stamp IS NULL AND kind IS NOT NULL AND complete
        -- A web process's lines may have been put among the worker's at any place.
        QUALIFY bool_and(actor IN (SELECT job_key FROM events WHERE kind = 'start' AND job_key IS NOT NULL))
            OVER (PARTITION BY file)
    ),
    marks AS (
        SELECT
            file, line, output, stamp, zoned,
            lead(stamp + resolution) OVER (PARTITION BY file, output, process ORDER BY line) - stamp AS width
        FROM sidekiq_lines WHERE stamp IS NOT NULL
    )
    SELECT
        untimed.file, untimed.line, stamp, zoned,
        -- With no later line, it is as wide as the column allows.
        if(width BETWEEN 1 AND 2e9, width, 2e9)::INTEGER AS width
    FROM untimed ASOF JOIN marks
        ON marks.file = untimed.file AND marks.output = untimed.process AND untimed.line > marks.line
) AS bounds
WHERE events.file = bounds.file AND events.line = bounds.line;

-- name: attempts
-- A thread runs one job at a time, so the lines from one `start` to the next are one attempt,
-- including the errors that come after `fail` and name no job.
CREATE TABLE sidekiq_placed AS
WITH counted AS (
    SELECT
        *,
        hash(file, actor, count(*) FILTER (form = 'start') OVER so_far) AS stretch,
        last_value(jid IGNORE NULLS) OVER so_far AS last_jid,
        last_value(if(form IN ('start', 'done', 'fail'), form, NULL) IGNORE NULLS) OVER so_far AS phase
    FROM sidekiq_lines
    WHERE form IS NOT NULL AND form <> 'booted'
    WINDOW so_far AS (PARTITION BY file, actor ORDER BY stamp, line)
),
jobs AS (
    SELECT
        jid AS last_jid,
        any_value(class) AS job_class,
        arg_min(job_id, line) FILTER (is_own) AS active_job_id,
        arg_min(entity, [(form = 'exception')::INTEGER, line]) FILTER (is_own) AS argument
    FROM (
        SELECT *, form = 'exception' OR (job = class AND kind IN ('start', 'finish')) AS is_own
        FROM sidekiq_lines
    )
    WHERE jid IS NOT NULL
    GROUP BY jid
)
SELECT *, coalesce(active_job_id, last_jid) AS own_id
FROM counted JOIN jobs USING (last_jid)
WHERE (jid IS NOT NULL OR coalesce(phase, 'fail') = 'fail')
    -- Not the lines of a job that this one calls with perform_now.
    AND (kind IN ('start', 'finish') AND job_id <> own_id) IS NOT true;

INSERT INTO events BY NAME
WITH attempts AS (
    SELECT
        file,
        coalesce(min(line) FILTER (form = 'performing'), min(line) FILTER (form = 'start'))
            AS start_line,
        coalesce(
            min(line) FILTER (state = 'missing' AND form <> 'sql'),
            min(line) FILTER (kind = 'finish' OR form IN ('done', 'fail', 'exception'))
        ) AS finish_line,
        CASE
            WHEN bool_or(form = 'dead') THEN 'raised'
            ELSE coalesce(
                arg_max(outcome, line) FILTER (outcome IN ('raised', 'retry')),
                if(bool_or(form IN ('fail', 'error', 'exception')), 'failed', 'done')
            )
        END AS ending,
        -- Active Job's time is finer, and leaves out the loading of code.
        coalesce(min(took) FILTER (kind = 'finish'), min(took) FILTER (form IN ('done', 'fail')))
            AS duration,
        bool_or(state = 'missing' AND form <> 'sql') AS not_found,
        arg_min(entity, line) FILTER (state = 'missing' AND form <> 'sql') AS missing_row,
        arg_min(label, line) FILTER (form <> 'sql') AS error
    FROM sidekiq_placed
    GROUP BY file, stretch, last_jid
),
ends AS (
    SELECT file, start_line AS line, 'start' AS event FROM attempts
    UNION ALL BY NAME
    SELECT * EXCLUDE (start_line, finish_line), finish_line AS line, 'finish' AS event FROM attempts
)
SELECT
    file, line, stamp, zoned, resolution, host, process, actor,
    event AS kind,
    hash(own_id) AS job_key,
    job_class AS job,
    own_id AS job_id,
    coalesce(missing_row, argument) AS entity,
    if(not_found, 'missing', NULL) AS state,
    duration AS took,
    ending AS outcome,
    error AS label
FROM ends JOIN sidekiq_placed USING (file, line)
-- When Rails logs to standard output, its lines lie between Sidekiq's and nothing links their ids.
-- They tell of the same attempts, and also name the enqueue.
WHERE active_job_id IS NOT NULL OR (file, job_class) NOT IN (
    SELECT (file, job) FROM events WHERE kind IN ('start', 'finish') AND complete AND job IS NOT NULL
);

-- Rails' lines, where Sidekiq repeats them. Rails' own log has the same with a finer clock.
INSERT INTO events BY NAME
SELECT
    file, line, kind, stamp, zoned, resolution, took, host, process, in_transaction,
    job, job_id, entity, state, inserted, locking, label, client_may_defer,
    hash(actor, last_jid) AS actor,
    true AS complete,
    kind = 'published' AS deferrable_enqueue,
    hash(if(kind = 'published', job_id, own_id)) AS job_key
FROM sidekiq_placed
WHERE CASE form
    WHEN 'sql' THEN kind IS NOT NULL
        AND hash(own_id) NOT IN (SELECT job_key FROM events WHERE kind = 'read' AND job_key IS NOT NULL)
    WHEN 'enqueued' THEN kind IS NOT NULL AND job_id <> own_id
        AND hash(job_id) NOT IN (SELECT job_key FROM events WHERE kind = 'published' AND job_key IS NOT NULL)
END;
