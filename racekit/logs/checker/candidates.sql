-- Sets aside the jobs that are plainly safe. The later steps sort and join, which would be too slow
-- for a whole log, so they see only the candidates that are left.

-- name: overview
-- One cheap row for each job in the logs.
CREATE TABLE overview AS
SELECT
    job_key,
    max(hash(job)) FILTER (job IS NOT NULL) AS class,
    bool_or(kind = 'published') AS published,
    bool_or(kind = 'write') AS writes_rows,
    bool_or(kind = 'finish' AND outcome <> 'done') AS failed,
    min(stamp) FILTER (kind = 'start') - min(stamp) FILTER (kind = 'published') AS wait,
    bool_or(
        exact OR kind = 'skip' OR state = 'missing' AND kind <> 'write'
        OR kind = 'enqueue-requested' AND outcome IS NOT NULL
    ) AS notable,
    count(*) FILTER (kind = 'effect') > 1 AND count(*) FILTER (kind = 'start') > 1 AS repeats,
    CASE WHEN NOT bool_or(kind = 'finish' AND outcome <> 'done') THEN coalesce(
        min(took) FILTER (kind = 'finish'),
        min(stamp) FILTER (kind = 'finish' AND resolution BETWEEN 1 AND 1000)
            - max(stamp) FILTER (kind = 'start')
    ) END AS duration
FROM events
WHERE job_key IS NOT NULL AND kind IS NOT NULL
GROUP BY job_key;

-- The jobs that may have been enqueued inside a transaction. An enqueue whose line does not say is
-- outside if all of its actor's transactions ended before it.
CREATE TABLE unsettled AS
WITH enqueues AS (
    FROM events WHERE kind = 'published' AND in_transaction IS NULL
),
actors AS (
    SELECT
        actor,
        max(file) AS last_file,
        max(line) AS last_line,
        min(file) = max(file) AS one_file,
        max(line) = max(line) FILTER (kind IN ('commit', 'rollback')) AS closed
    FROM events
    WHERE kind IN ('begin', 'write', 'commit', 'rollback') AND actor IN (SELECT actor FROM enqueues)
    GROUP BY actor
)
SELECT job_key
FROM enqueues JOIN files USING (file) LEFT JOIN actors USING (actor)
WHERE (
    one_file AND closed AND direction > 0.5 AND last_file = file AND last_line < line
) IS NOT true
UNION ALL
SELECT job_key FROM events WHERE kind = 'published' AND in_transaction
UNION ALL
-- A job's row cannot commit with a transaction that begins after it.
SELECT enqueue.job_key
FROM (FROM events WHERE deferrable_enqueue AND NOT in_transaction) AS enqueue
SEMI JOIN (FROM events WHERE kind = 'begin') AS later
    ON later.actor = enqueue.actor AND later.stamp >= enqueue.stamp;

-- name: jobs
-- The jobs that need a closer look.
CREATE TABLE candidate_jobs AS
SELECT job_key FROM unsettled
UNION
SELECT job_key FROM overview LEFT JOIN speeds USING (class)
WHERE notable OR repeats OR (NOT published AND duration < fast_below)
UNION
-- It saw a state other than one that was written to its row.
SELECT seen.job_key
FROM events AS seen
SEMI JOIN (
    SELECT hash(entity) AS row_key, min(hash(state)) AS low, max(hash(state)) AS high
    FROM events WHERE kind = 'write' AND state IS NOT NULL GROUP BY ALL
) AS written ON row_key = hash(seen.entity) AND (low <> hash(seen.state) OR high <> low)
WHERE seen.kind = 'observed' AND seen.job_key IS NOT NULL
UNION
-- It may have failed for want of a row whose INSERT shows no key.
SELECT job_key FROM overview WHERE failed AND NOT published AND EXISTS (FROM events WHERE inserted)
UNION
-- Its enqueue is not logged, but a write to its row is.
SELECT job_key FROM events
WHERE job_key IN (SELECT job_key FROM overview WHERE NOT published)
    AND hash(entity) IN (
        SELECT hash(entity) FROM events
        WHERE kind = 'write' AND EXISTS (FROM overview WHERE NOT published)
    );

-- A job's spans have already shown whether there is anything to judge.
DELETE FROM candidate_jobs WHERE job_key IN (SELECT job_key FROM traced_jobs WHERE NOT logs_decide);
INSERT INTO candidate_jobs SELECT job_key FROM traced_jobs WHERE judged_by IS NOT NULL;

-- A safe job can be the only sign of a clock that is behind.
INSERT INTO candidate_jobs
SELECT job_key FROM overview
WHERE wait < 0 AND job_key NOT IN (FROM candidate_jobs) AND EXISTS (FROM candidate_jobs)
ORDER BY wait, job_key
LIMIT 20;

-- name: events
-- The candidate jobs' events, and all that their enqueuers and the writers of their rows did. `id`
-- numbers them in order of time.
CREATE TABLE candidate_events AS
WITH own AS MATERIALIZED (
    SELECT actor, kind, entity, exact, job_key FROM events WHERE job_key IN (FROM candidate_jobs)
),
rows AS (
    SELECT hash(entity) FROM own WHERE entity IS NOT NULL
    UNION
    SELECT hash(split_part(entity, '=', 1) || '=') FROM own
    WHERE entity IS NOT NULL AND job_key IN (SELECT job_key FROM overview WHERE NOT published)
),
actors AS (
    SELECT actor FROM own WHERE kind IN ('enqueue-requested', 'published')
    UNION
    SELECT actor FROM events WHERE kind = 'write' AND hash(entity) IN (FROM rows)
),
-- Sorting is most of the cost, so only the columns that it needs go through it.
chosen AS (
    SELECT events.rowid AS place, file, line, actor, stamp, seq, exact, traced, direction, first_stamp
    FROM events JOIN files USING (file)
    WHERE kind IS NOT NULL AND (exact OR job_key IN (FROM candidate_jobs) OR actor IN (FROM actors))
    -- Rotated files overlap, and a server can write one log in several formats.
    QUALIFY file = min(file) OVER (PARTITION BY hash(actor, kind, stamp, seq, job_key, entity, label))
        AND (seq IS NULL OR row_number() OVER (PARTITION BY process, seq ORDER BY file, line) = 1)
),
ticked AS (
    SELECT
        *,
        -- Within an actor the order of lines outranks the clock, which can step backwards.
        CASE
            WHEN exact OR traced OR direction <= 0.5 THEN stamp
            ELSE max(stamp) OVER (PARTITION BY actor, file ORDER BY line)
        END AS tick
    FROM chosen
),
numbered AS (
    SELECT
        place,
        row_number() OVER (ORDER BY tick, seq, first_stamp, file, if(direction < 0, -line, line)) AS id
    FROM ticked
)
SELECT
    * EXCLUDE (place, direction, first_stamp, last_stamp, partly_timed, zoneless)
        REPLACE (coalesce(exact, false) AS exact),
    coalesce(host, file::UBIGINT) AS clock,
    -- The event took effect between `since` and `until`. NULL is unbounded.
    if(ahead, stamp, stamp - took - least(resolution, 1) * 100) AS since,
    if(ahead, NULL, stamp + coalesce(resolution, 1)) AS until
FROM numbered JOIN events ON events.rowid = place JOIN files USING (file);

-- What is missing from each process that numbers its lines.
CREATE TABLE processes AS
SELECT
    process,
    min(seq) > 1 AS head_cut,
    max(seq) - min(seq) >= count(DISTINCT seq) AS has_gap,
    bool_or(kind = 'end-of-run') AS ended
FROM events
WHERE seq IS NOT NULL OR exact
GROUP BY process;
