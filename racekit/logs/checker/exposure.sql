-- An enqueue's line can stand inside a transaction while its job is safe: Rails may hold the job
-- back until the commit, and an application may log its commit after the hooks that enqueue.
-- `exposed` says how sure it is that the job was really visible before the transaction ended.
CREATE TABLE exposure AS
WITH own AS (
    SELECT
        *,
        -- A job that was held back cannot run before the commit, or after a rollback. But among a
        -- process's threads, the rollback may have been another's.
        (undone_id IS NOT NULL AND ran AND actor_guess IS DISTINCT FROM 'process')
            OR surely_ran_before_commit IS true AS surely_escaped,
        -- Order across two clocks does not count here. Correcting a skew moves the quickest job
        -- back to its enqueue, even if it did wait for the commit.
        surely_escaped OR ran_before_commit_on_one_clock IS true
            OR (old_id IS NOT NULL AND coalesce(start_lag <= slack, true)) AS escaped,
        -- No COMMIT fits in the 1 ms after an enqueue, so it came first and was only logged later.
        -- With no times that cannot be ruled out, except in plain lines, which must be in order.
        said_inside IS NULL
            AND coalesce(commit_line_stamp - anchor_stamp < 1000, committed AND actor_guess IS NULL)
            AS commit_logged_late
    FROM facts LEFT JOIN (
        SELECT id AS commit_id, stamp AS commit_line_stamp FROM candidate_events
        WHERE kind = 'commit' AND resolution > 0
    ) USING (commit_id)
    WHERE basis = 'enclosing'
)
SELECT
    job_key,
    CASE
        WHEN actor_guess = 'process' AND NOT needs_a_keyed_row THEN NULL
        WHEN surely_escaped OR (said_inside AND NOT deferrable_enqueue) THEN 'proven'
        WHEN NOT deferrable_enqueue AND complete THEN 'proven'
        -- One sign of a late commit line puts the whole class in doubt, as they share the code.
        WHEN NOT deferrable_enqueue THEN if(
            old_id IS NULL
                AND bool_or(saw_new_before_commit_line OR commit_logged_late) OVER (PARTITION BY job),
            NULL,
            'likely'
        )
        -- Every Rails version in the logs is too old to hold a job back.
        WHEN (SELECT bool_and(outcome = 'done') FROM events WHERE kind = 'never-defers')
            -- A client that defers logs nothing, so only a job that got out shows that it does not.
            AND (NOT client_may_defer OR bool_or(escaped) OVER same_client)
            THEN if(bool_or(escaped) OVER same_client, 'proven', 'likely')
        -- Another job of its class got out, in this process or later, so before any fix.
        WHEN escaped OR bool_or(escaped) OVER (PARTITION BY job, publisher)
            OR max(anchor_stamp) FILTER (escaped) OVER (PARTITION BY job) > anchor_stamp
            THEN 'likely'
    END AS exposed
FROM own
WINDOW same_client AS (PARTITION BY client_may_defer);
