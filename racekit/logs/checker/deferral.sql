-- An enqueue's line can stand inside a transaction while its job is safe: Rails may hold the job
-- back until the commit, and an application may log its commit after the hooks that enqueue.
-- `exposed` says how sure it is that the job was really visible before the transaction ended.
CREATE TABLE exposure AS
WITH own AS (
    SELECT
        *,
        (undone_id IS NOT NULL AND ran) OR surely_ran_before_commit IS true AS surely_escaped,
        surely_escaped OR ran_before_commit IS true OR old_id IS NOT NULL AS escaped
    FROM facts
    WHERE basis = 'enclosing'
)
SELECT
    job_key,
    CASE
        WHEN actor_guess = 'process' AND NOT needs_a_row THEN NULL
        WHEN surely_escaped OR (said_inside AND NOT deferrable_enqueue) THEN 'proven'
        WHEN NOT deferrable_enqueue AND complete THEN 'proven'
        WHEN NOT deferrable_enqueue THEN if(
            old_id IS NULL AND bool_or(saw_new_before_commit_line) OVER (PARTITION BY job),
            NULL,
            'likely'
        )
        WHEN (SELECT bool_and(outcome = 'done') FROM events WHERE kind = 'never-defers')
            THEN 'proven'
        -- Another job of its class got out, in this process or later, so before any fix.
        WHEN escaped OR bool_or(escaped) OVER (PARTITION BY job, publisher)
            OR max(anchor_stamp) FILTER (escaped) OVER (PARTITION BY job) > anchor_stamp
            THEN 'likely'
    END AS exposed
FROM own;
