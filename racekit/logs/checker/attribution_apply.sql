-- A retry reads the same row again. If not, one of the matches is wrong.
DELETE FROM matches
WHERE job_key IN (SELECT job_key FROM matches GROUP BY job_key HAVING min(entity) <> max(entity));

CREATE TABLE owned AS
SELECT statement.*, match.job_key
FROM statements AS statement
ASOF JOIN matches AS match ON match.actor = statement.actor AND place >= first_place
WHERE place <= last_place AND statement.entity IS NOT NULL AND (kind = 'write' OR place >= read_place);

UPDATE events SET job_key = owned.job_key, job_guess = 'time'
FROM owned
WHERE events.actor = owned.actor AND events.stamp = owned.logged AND events.kind = owned.kind
    AND events.entity = owned.entity;

INSERT INTO attributed
WITH watched_tables AS (
    SELECT DISTINCT split_part(entity, '=', 1) FROM statements ANTI JOIN owned USING (actor, place)
    WHERE kind = 'write' AND finds_open AND entity IS NOT NULL
),
contested AS (
    -- Another row was read at a fitting time: by no other job, or by one that could swap with this.
    SELECT chosen.job_key
    FROM matches AS chosen
    JOIN fits AS rival ON rival.attempt = chosen.attempt AND rival.entity <> chosen.entity
    LEFT JOIN matches AS taken ON taken.actor = rival.actor AND taken.read_place = rival.read_place
    LEFT JOIN fits AS swap ON swap.attempt = taken.attempt
        AND swap.actor = chosen.actor AND swap.read_place = chosen.read_place
    WHERE taken.attempt IS NULL OR swap.attempt IS NOT NULL
    UNION
    -- Or the burst runs over into a neighbour's.
    SELECT job_key FROM owned WHERE kind = 'read' AND NOT ends_with(entity, '=')
    GROUP BY job_key, split_part(entity, '=', 1) HAVING min(entity) <> max(entity)
),
joined AS (
    SELECT
        job_key,
        any_value(class) AS class,
        bool_and(outcome = 'done') AS succeeded,
        job_key IN (SELECT job_key FROM owned WHERE kind = 'write') AS wrote,
        split_part(any_value(entity), '=', 1) IN (FROM watched_tables) AS watched,
        job_key IN (FROM contested) AS contested
    FROM matches GROUP BY job_key
)
SELECT
    job_key,
    if(avg(wrote::INTEGER) FILTER (succeeded) OVER (PARTITION BY class) >= 0.2, succeeded AND NOT wrote, NULL),
    watched,
    contested
FROM joined;
