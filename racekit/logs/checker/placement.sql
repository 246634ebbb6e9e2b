-- Gives every event a time, and every line of a job its job.

-- name: timezone
UPDATE events SET stamp = epoch_us(timezone(?, make_timestamp(stamp))), zoned = true WHERE NOT zoned;

-- name: files
-- What each file can show, and whether its lines are in the order in which they were written.
CREATE TABLE files AS
SELECT
    file,
    count(stamp) = 0 AS untimed,
    count(stamp) < count(*) AS partly_timed,
    min(stamp) AS first_stamp,
    max(stamp) AS last_stamp,
    coalesce(bool_or(NOT zoned), false) AS zoneless,
    -- Exports from a log service are often newest first, or in no order at all.
    coalesce(nullif(corr(stamp, line), 'NaN'), 1) AS direction,
    bool_or(kind IN ('commit', 'rollback')) AS shows_endings
FROM events
WHERE kind IS NOT NULL
GROUP BY file;

-- name: untimed
-- A file with no timestamps is its own clock, and its line numbers are the time. Containers'
-- lines are gathered in no dependable order, so each has a clock to itself.
UPDATE events
SET stamp = line, resolution = 0, took = if(kind = 'finish', took, NULL), zoned = NULL,
    host = hash('lines of', file, process), actor = hash(actor, file)
WHERE file IN (SELECT file FROM files WHERE untimed);

UPDATE events SET stamp = filled.stamp, zoned = filled.zoned, resolution = 1000000
FROM (
    SELECT
        file,
        line,
        coalesce(last_value(stamp IGNORE NULLS) OVER so_far, first_stamp) AS stamp,
        NOT zoneless AS zoned
    FROM events JOIN files USING (file)
    WHERE partly_timed AND NOT untimed
    WINDOW so_far AS (PARTITION BY file ORDER BY line)
) AS filled
WHERE events.stamp IS NULL AND events.file = filled.file AND events.line = filled.line;

-- name: unnamed
-- Lines with no job id go to the nearest job on their entity: the last enqueued before them, or
-- the next, since a quick worker can log its start before the publisher logs the enqueue.
CREATE TABLE unclear AS
SELECT hash(entity) AS row_key
FROM events
WHERE job_key IS NOT NULL AND kind IS NOT NULL AND entity IS NOT NULL
GROUP BY ALL
HAVING bool_or(job_guess = 'entity') AND (
    bool_or(job_guess IS NULL) OR count(*) FILTER (kind = 'published') > 1
    OR count(DISTINCT job) FILTER (kind IN ('published', 'start')) > 1
);

CREATE TABLE renamed AS
WITH copied_once AS (
    SELECT
        *,
        hash(entity) AS row_key,
        if(zoned IS NULL, host, 0) AS timeline,
        -- Classes tell an entity's jobs apart only if every line names one that was enqueued.
        if(
            bool_and(job IS NOT NULL) OVER same_row AND coalesce(list_has_all(
                list(job) FILTER (kind = 'published') OVER same_row, list(job) OVER same_row
            ), true),
            job,
            ''
        ) AS class
    FROM events
    WHERE job_key IS NOT NULL AND kind IS NOT NULL AND hash(entity) IN (FROM unclear)
    WINDOW same_row AS (PARTITION BY entity)
    QUALIFY file = min(file) OVER (PARTITION BY entity, kind, stamp, job, timeline)
),
lines AS (
    SELECT
        *,
        bool_or(kind = 'published') OVER (PARTITION BY entity, class, timeline) AS has_enqueue,
        kind = 'published' OR (kind = 'start' AND NOT has_enqueue) AS opens_job,
        if(job_guess IS NULL, job_key, hash(entity, class, stamp, line)) AS own_key
    FROM copied_once
),
placed AS (
    SELECT
        *,
        coalesce(
            last_value(if(opens_job, own_key, NULL) IGNORE NULLS) OVER so_far,
            first_value(if(opens_job, own_key, NULL) IGNORE NULLS) OVER ahead,
            hash(entity, class)
        ) AS nearest,
        -- An earlier job was still waiting or running when this one was enqueued.
        kind = 'published' AND lag(kind) OVER so_far IS NOT NULL AND (
            count(*) FILTER (kind = 'published') OVER so_far - 1
                > count(*) FILTER (kind = 'start') OVER so_far
            OR lag(kind) OVER so_far IN ('start', 'observed')
        ) AND count(*) FILTER (kind = 'published') OVER so_far > 1 AS overlapping
    FROM lines
    WINDOW
        so_far AS (PARTITION BY entity, class, timeline ORDER BY stamp, file, line),
        ahead AS (so_far ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)
)
SELECT
    file,
    line,
    -- An enqueue with no id takes that of the job which ran for it.
    coalesce(min(if(job_guess IS NULL, job_key, NULL)) OVER (PARTITION BY nearest), nearest) AS key,
    bool_or(overlapping) OVER (PARTITION BY entity, class, timeline) AS overlapping,
    job_guess
FROM placed;

-- What is left out here is another file's copy of a line.
UPDATE events SET job_key = NULL, kind = NULL
WHERE job_guess = 'entity' AND hash(entity) IN (FROM unclear)
    AND (file, line) NOT IN (SELECT (file, line) FROM renamed);

UPDATE events SET job_key = renamed.key
FROM renamed
WHERE events.file = renamed.file AND events.line = renamed.line AND renamed.job_guess IS NOT NULL;

INSERT INTO ambiguous SELECT DISTINCT key FROM renamed WHERE overlapping AND job_guess IS NOT NULL;
