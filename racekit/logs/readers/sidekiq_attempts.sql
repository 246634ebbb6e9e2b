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
    SELECT (file, job) FROM events WHERE kind = 'start' AND complete AND job IS NOT NULL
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
