-- One cheap row for each job. Most jobs are settled here, and only the rest are looked into.
CREATE TABLE overview AS
SELECT
    job_key,
    max(hash(job)) FILTER (job IS NOT NULL) AS class,
    bool_or(kind = 'published') AS published,
    bool_or(kind = 'write') AS writes_rows,
    min(stamp) FILTER (kind = 'start') - min(stamp) FILTER (kind = 'published') AS wait,
    bool_or(kind = 'published' AND in_transaction IS NOT false) AS maybe_inside,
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

-- An enqueue whose line does not say is outside if its actor's last transaction ended before it.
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
SELECT job_key FROM events WHERE kind = 'published' AND in_transaction;
