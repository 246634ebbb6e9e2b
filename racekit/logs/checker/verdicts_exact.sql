-- Grades the jobs of a lab's trace. Its events have one order, which `id` gives, and each enqueue
-- names the state that its job needs. So no clock is compared and no join is guessed. Only missing
-- lines leave doubt: at the start (`head_cut`), at the end (`tail_cut`) or between (not `solid`).
INSERT INTO grades BY NAME
WITH signs AS (
    SELECT
        *,
        solid AND NOT head_cut AND NOT tail_cut AS whole,
        -- A cut cannot take back a commit that is in the trace, but it can hide one.
        whole OR (solid AND committed) AS outcome_is_sure
    FROM facts
    WHERE exact
)
SELECT
    job_key,
    -- An inline job is never published. It escapes the rollback only by an outside effect.
    CASE WHEN undone_id IS NOT NULL AND NOT committed AND NOT pending
        AND (published_id IS NOT NULL OR (inline AND had_outside_effect AND NOT tail_cut))
        -- A lost start may hold a committed write of the needed state, unless the job saw otherwise.
        AND (NOT head_cut OR (old_id IS NOT NULL AND anchored_on_write))
        THEN proven_if(whole)
    END AS phantom,
    -- Without `end-of-run` the job may yet come. If the enqueue call was undone, none is owed.
    CASE WHEN committed AND NOT ran AND request_stands AND ended THEN proven_if(solid) END AS lost,
    CASE WHEN committed AND old_after_commit_id IS NOT NULL THEN proven_if(solid) END AS stale,
    CASE WHEN old_id IS NOT NULL AND NOT pending
        AND (anchored_on_write OR (undone_id IS NOT NULL AND NOT head_cut))
        -- Run inline after its write was undone, a job is right to see the old state.
        AND (committed OR undone_id IS NULL OR published_id IS NOT NULL)
        THEN proven_if(outcome_is_sure)
    END AS early,
    CASE WHEN repeated_an_effect AND NOT pending THEN proven_if(outcome_is_sure) END AS duplicate,
    CASE WHEN committed AND published_id < commit_id AND NOT head_cut THEN proven_if(solid) END AS latent,
    CASE
        WHEN requested_id IS NULL THEN 'no-enqueue'
        WHEN pending THEN 'unfinished-transaction'
        WHEN incomplete THEN 'incomplete-trace'
        WHEN anchored_on_write IS NOT true AND undone_id IS NULL THEN 'no-write'
    END AS doubt
FROM signs;
