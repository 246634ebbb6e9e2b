-- The statements that belong to no job so far, in each actor's order.
CREATE TABLE statements AS
WITH once AS (
    FROM events
    WHERE complete AND job_key IS NULL AND exact IS NOT true AND seq IS NULL AND zoned IS NOT NULL
        AND kind IN ('begin', 'savepoint', 'release', 'rollback-to', 'commit', 'rollback', 'write', 'read')
    QUALIFY file = min(file) OVER (PARTITION BY actor, kind, stamp, entity, label)
)
SELECT
    actor, kind, entity, stamp AS logged,
    row_number() OVER so_far AS place,
    coalesce(
        last_value(if(kind IN ('begin', 'commit', 'rollback'), kind, NULL) IGNORE NULLS) OVER so_far
            = 'begin',
        false
    ) AS leaves_open,
    leaves_open OR kind IN ('commit', 'rollback') AS finds_open,
    -- Distinct within an actor, so that a search by time finds one statement.
    stamp + row_number() OVER (PARTITION BY actor, stamp ORDER BY file, line) - 1 AS stamp
FROM once
WINDOW so_far AS (PARTITION BY actor ORDER BY once.stamp, file, line);
