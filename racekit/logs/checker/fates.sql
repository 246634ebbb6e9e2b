-- What became of each write, enqueue and effect. With neither `committed_at` nor `undone_at`,
-- the log ends before its transaction does.
CREATE TABLE fates AS
WITH endings AS (
    SELECT scope, transaction, min(position) AS position, arg_min(kind, position) AS kind
    FROM events
    WHERE kind IN ('commit', 'rollback', 'crash') AND transaction IS NOT NULL
    GROUP BY scope, transaction
)
SELECT
    event.scope, event.position, event.kind, event.transaction, event.job_key,
    event.entity, event.state, event.change, event.effect,
    coalesce(min(undone.until), if(ending.kind <> 'commit', ending.position, NULL)) AS undone_at,
    CASE
        WHEN event.transaction IS NULL THEN event.position
        WHEN min(undone.until) IS NULL AND ending.kind = 'commit' THEN ending.position
    END AS committed_at,
    event.transaction IS NOT NULL AND ending.position IS NULL AS unfinished
FROM events AS event
LEFT JOIN endings AS ending USING (scope, transaction)
LEFT JOIN undone
    ON undone.scope = event.scope AND undone.transaction = event.transaction
    AND event.position > undone.since AND event.position < undone.until
WHERE event.kind IN ('enqueue-requested', 'effect') OR (event.kind = 'write' AND event.entity IS NOT NULL)
GROUP BY
    event.scope, event.position, event.kind, event.transaction, event.job_key,
    event.entity, event.state, event.change, event.effect, ending.kind, ending.position;
