-- A BEGIN inside a transaction is on another database's connection, which is an actor of its own.
CREATE TABLE rails_second AS
WITH moves AS (
    SELECT
        file, line, actor, kind, stamp, entity,
        CASE
            -- The same line, collected twice.
            WHEN resolution = 1 AND lag((kind, stamp)) OVER so_far = (kind, stamp) THEN 0
            WHEN kind = 'begin' THEN 1
            WHEN kind IN ('commit', 'rollback') THEN -1
            ELSE 0
        END AS step
    FROM events
    WHERE kind IS NOT NULL AND actor IN (FROM rails_nesting)
    WINDOW so_far AS (PARTITION BY actor, file ORDER BY stamp, line)
),
summed AS (
    SELECT *, sum(step) OVER (PARTITION BY actor, file ORDER BY stamp, line) AS total FROM moves
),
depths AS (
    SELECT
        *,
        -- A log can begin inside a transaction, so an ending may have no beginning.
        total - least(min(total) OVER so_far, 0) + (step < 0)::INTEGER AS depth,
        count(*) FILTER (step > 0) OVER so_far AS section
    FROM summed
    WINDOW so_far AS (PARTITION BY actor, file ORDER BY stamp, line)
)
SELECT file, line, actor, depth, kind, entity
FROM depths
WHERE depth > 1
-- An enqueue is inside both transactions, and goes with the one that wrote its row.
QUALIFY kind <> 'published' OR bool_or(kind = 'write') OVER (
    PARTITION BY actor, file, section, split_part(entity, '=', 2)
) AND entity IS NOT NULL;

-- A queue's table in another database does not commit with the write.
UPDATE events SET in_transaction = NULL
WHERE deferrable_enqueue AND NOT in_transaction AND actor IN (
    SELECT actor FROM rails_second
    WHERE kind = 'write' AND regexp_matches(entity, '^(solid_queue|good|delayed|que|queue_classic)_job=')
);

UPDATE events SET actor = hash(second.actor, second.depth)
FROM rails_second AS second
WHERE events.file = second.file AND events.line = second.line;
