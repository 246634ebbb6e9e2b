-- The events of the jobs in focus, and all that their enqueuers and the writers of their rows did.
CREATE TABLE story AS
WITH own AS MATERIALIZED (
    SELECT actor, kind, entity, exact, job_key FROM events WHERE job_key IN (FROM focus)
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
    SELECT events.rowid AS place, file, line, actor, stamp, seq, exact, direction, first_stamp
    FROM events JOIN files USING (file)
    WHERE kind IS NOT NULL AND (exact OR job_key IN (FROM focus) OR actor IN (FROM actors))
    -- Rotated files overlap, and a server can write one log in several formats.
    QUALIFY file = min(file) OVER (PARTITION BY hash(actor, kind, stamp, seq, job_key, entity, label))
        AND (seq IS NULL OR row_number() OVER (PARTITION BY process, seq ORDER BY file, line) = 1)
),
ticked AS (
    SELECT
        *,
        -- Within an actor the order of lines outranks the clock, which can step backwards.
        CASE
            WHEN exact OR direction <= 0.5 THEN stamp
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

CREATE TABLE processes AS
SELECT
    process,
    min(seq) > 1 AS head_cut,
    max(seq) - min(seq) >= count(DISTINCT seq) AS has_gap,
    bool_or(kind = 'end-of-run') AS ended
FROM events
WHERE seq IS NOT NULL OR exact
GROUP BY process;
