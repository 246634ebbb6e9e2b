-- One row for each pair of a publisher's clock and a worker's. No job runs before it is published,
-- so the shortest wait from an enqueue to its job tells how the two compare. If it is 3 ms, the
-- worker's clock is at most 3 ms ahead (`slack`). If it is -2 s, that clock is behind (`shift`).
CREATE TABLE clocks AS
WITH requests AS (
    -- A request's first line, which may be all that comes before its enqueue.
    SELECT actor, min(stamp) AS began FROM events
    WHERE kind IS NULL AND actor IN (
        SELECT actor FROM steps WHERE kind = 'published' AND previous_stamp IS NULL AND zoned IS NOT NULL
    )
    GROUP BY actor
),
enqueues AS (
    SELECT
        steps.*,
        -- An enqueue is logged after the push, so only the line before it is surely earlier.
        if(actor_guess IS NULL, coalesce(previous_stamp, if(began < stamp, began, NULL)), NULL) AS surely_after
    FROM steps LEFT JOIN requests USING (actor)
    WHERE kind = 'published'
),
waits AS (
    SELECT
        enqueue.clock AS publisher,
        run.clock AS worker,
        min(run.until - coalesce(surely_after, enqueue.stamp - 250000)) AS generous,
        bool_or(run.until < surely_after) IS true AS surely_behind,
        count(DISTINCT job.job_key) FILTER (run.until < enqueue.stamp) AS jobs_before_enqueue,
        min(run.stamp - enqueue.stamp) AS shortest,
        bool_or(enqueue.host <> run.host) AS two_hosts,
        bool_or(enqueue.zoned IS NULL OR run.zoned IS NULL) AS untimed,
        bool_or(NOT enqueue.zoned OR NOT run.zoned) AS zoneless,
        bool_or(enqueue.zoned <> run.zoned) AS mixed_zones,
        count(DISTINCT job.job_key) AS jobs_seen,
        bool_or(enqueue.host = run.host OR enqueue.process = run.process) AS one_host,
        any_value(enqueue.file) AS publisher_file,
        any_value(run.file) AS worker_file
    FROM jobs AS job
    JOIN enqueues AS enqueue ON enqueue.id = job.published_id
    JOIN candidate_events AS run ON run.job_key = job.job_key
    WHERE run.kind NOT IN ('enqueue-requested', 'published') AND NOT job.exact
        AND NOT (job.ambiguous AND run.job_guess IS NOT NULL)
    GROUP BY ALL
),
judged AS (
    SELECT
        *,
        -- A wait within 30 s of a whole quarter of an hour is a missing time zone, and no queue.
        round(shortest / 9e8)::BIGINT * 900000000 AS quarter_hours,
        NOT untimed AND zoneless AND publisher <> worker AND quarter_hours <> 0
            AND abs(shortest - quarter_hours) < 30000000 AS wrong_zone,
        -- A clock that is behind shows in more jobs than one. This is a line that was written late.
        generous BETWEEN -1000000 AND -1 AND NOT surely_behind AND jobs_before_enqueue = 1
            AND jobs_seen >= 4 AS late_line,
        NOT untimed AND generous < 0 AND NOT late_line AS behind,
        -- Several jobs, and not one picked up promptly: a long queue, or a clock that is ahead.
        NOT untimed AND one_host IS NOT true AND jobs_seen >= 4
            AND shortest - if(wrong_zone, quarter_hours, 0) > 250000 AS maybe_ahead
    FROM waits
)
SELECT
    *,
    CASE WHEN wrong_zone THEN quarter_hours WHEN behind THEN shortest ELSE 0 END AS shift,
    if((publisher = worker AND NOT maybe_ahead) OR untimed, 0, greatest(shortest - shift, 0)) AS slack,
    -- With no times, a job that comes before its enqueue shows that two logs were put end to end.
    untimed AND (publisher <> worker OR generous < 0) AS incomparable,
    -- The two are one clock, as far as the logs show. Only then can their order prove anything.
    NOT (wrong_zone OR behind OR late_line OR incomparable OR coalesce(two_hosts, false))
        AND NOT (coalesce(mixed_zones, false) AND shortest > 60000000) AS trusted
FROM judged;
