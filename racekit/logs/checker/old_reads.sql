-- Where each job read the state from before the write that it needs.
CREATE TABLE old_reads AS
WITH observations AS (
    SELECT
        event.scope, event.job_key, event.position, event.kind, event.state,
        job.enqueue.entity AS entity,
        job.written_at,
        job.committed_at,
        event.kind = 'observed' AND coalesce(event.entity = job.enqueue.entity, true) AS relevant,
        event.state = job.enqueue.state
            OR (job.enqueue.state = 'present' AND event.state <> 'missing') AS as_needed,
        bool_or(relevant AND as_needed) OVER (
            PARTITION BY event.scope, event.job_key ORDER BY event.position
        ) AS needed_was_seen,
        max(event.position) FILTER (event.kind = 'start') OVER (
            PARTITION BY event.scope, event.job_key, event.attempt ORDER BY event.position
        ) AS started_at
    FROM events AS event
    JOIN jobs AS job USING (scope, job_key)
    WHERE event.kind IN ('start', 'observed')
)
SELECT
    scope,
    job_key,
    min(position) AS old_read_at,
    min(position) FILTER (started_at > committed_at) AS stale_read_at
FROM observations AS seen
-- A state that was written after the needed one is newer, not older.
ANTI JOIN fates AS later
    ON later.scope = seen.scope AND later.entity = seen.entity AND later.state = seen.state
    AND later.kind = 'write' AND later.position > seen.written_at AND later.position < seen.position
    AND coalesce(later.undone_at > seen.position, true)
WHERE relevant AND NOT as_needed AND NOT needed_was_seen
GROUP BY scope, job_key;
