-- A COMMIT that the database refuses is logged like any other, and then Rails rolls back.
UPDATE events SET kind = NULL
FROM (
    SELECT file, line FROM events
    WHERE kind IS NOT NULL AND actor_guess IS NULL
        AND actor IN (SELECT actor FROM events WHERE kind = 'rollback')
        AND actor IN (SELECT actor FROM events WHERE deferrable_enqueue)
    WINDOW so_far AS (PARTITION BY actor, file ORDER BY stamp, line)
    QUALIFY kind = 'commit' AND lead(kind) OVER so_far = 'rollback'
        AND lead(stamp) OVER so_far > stamp AND lead(line) OVER so_far > line
) AS refused
WHERE events.file = refused.file AND events.line = refused.line;
