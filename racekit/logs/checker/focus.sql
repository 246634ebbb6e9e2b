-- The jobs that need a closer look.
CREATE TABLE focus AS
SELECT job_key FROM unsettled
UNION
SELECT job_key FROM overview LEFT JOIN speeds USING (class)
WHERE notable OR repeats OR (NOT published AND duration < fast_below)
UNION
-- It saw a state other than one that was written, or its only tie to a write is the row.
SELECT seen.job_key
FROM events AS seen
SEMI JOIN (
    SELECT hash(entity) AS row_key, min(hash(state)) AS low, max(hash(state)) AS high
    FROM events WHERE kind = 'write' AND state IS NOT NULL GROUP BY ALL
) AS written ON row_key = hash(seen.entity) AND (low <> hash(seen.state) OR high <> low)
WHERE seen.kind = 'observed' AND seen.job_key IS NOT NULL
UNION
SELECT job_key FROM events
WHERE job_key IN (SELECT job_key FROM overview WHERE NOT published)
    AND hash(entity) IN (
        SELECT hash(entity) FROM events
        WHERE kind = 'write' AND EXISTS (FROM overview WHERE NOT published)
    );

-- A safe job can be the only sign of a clock that is behind.
INSERT INTO focus
SELECT job_key FROM overview
WHERE wait < 0 AND job_key NOT IN (FROM focus) AND EXISTS (FROM focus)
ORDER BY wait, job_key
LIMIT 20;
