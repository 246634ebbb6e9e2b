-- Each job gets the first kind that applies, or else the doubt that keeps it from being safe.
CREATE TABLE verdicts AS
WITH facts AS (
    SELECT
        *,
        committed_at IS NOT NULL AS committed,
        committed_at IS NULL AND coalesce(write_unfinished OR enqueue_unfinished, false) AS pending,
        coalesce(write_undone_at, enqueue_undone_at) AS undone_at,
        published_at IS NULL
            AND coalesce(first_runner.actor = enqueue.actor, false)
            AND first_runner.connection IS NOT DISTINCT FROM enqueue.connection AS inline,
        -- The line says that no transaction was open, so a commit logged after it was logged late.
        enqueue.in_transaction IS NOT DISTINCT FROM false AS enqueued_outside,
        coalesce(enqueue.ambiguous, false) AS ambiguous,
        numbered AND ended_at IS NULL AS tail_cut,
        list_filter(
            counted_effects,
            lambda effect: coalesce(list_contains(enqueue.expects, effect), starts > 1)
        ) AS intended_effects
    FROM jobs LEFT JOIN old_reads USING (scope, job_key)
),
kinds AS (
    SELECT
        *,
        CASE
            WHEN pending THEN NULL
            -- What a cut removed may hold another write of the needed state, one that committed.
            WHEN NOT committed AND undone_at IS NOT NULL AND NOT enqueued_outside
                AND (published_at IS NOT NULL OR (inline AND had_outside_effect AND NOT tail_cut))
                AND (NOT head_cut OR (old_read_at IS NOT NULL AND written_at IS NOT NULL))
                THEN 'phantom'
            WHEN committed AND enqueue_stands AND NOT ran AND ended_at IS NOT NULL THEN 'lost'
            WHEN stale_read_at IS NOT NULL AND NOT ambiguous THEN 'stale'
            WHEN old_read_at IS NOT NULL AND stale_read_at IS NULL AND NOT enqueued_outside
                AND (written_at IS NOT NULL OR (undone_at IS NOT NULL AND NOT head_cut))
                THEN 'early'
            WHEN len(intended_effects) > list_unique(intended_effects) AND NOT ambiguous
                THEN 'duplicate'
            WHEN published_at < committed_at AND NOT enqueued_outside AND NOT head_cut THEN 'latent'
        END AS kind
    FROM facts
)
SELECT
    row_number() OVER (ORDER BY enqueue.file, enqueue.line) AS number,
    scope, job_key, job, job_id, kind,
    enqueue.entity AS entity,
    CASE
        WHEN has_gap OR inferred OR ambiguous THEN 'likely'
        WHEN NOT committed AND (tail_cut OR head_cut) THEN 'likely'
        WHEN numbered THEN 'proven'
        -- An application may log its commit after the hooks that enqueue, or defer an enqueue
        -- that it has already logged.
        WHEN kind = 'latent' AND enqueue.in_transaction IS NULL THEN 'likely'
        WHEN kind = 'phantom' AND NOT ran THEN 'likely'
        WHEN kind = 'duplicate' AND job_id IS NULL THEN 'likely'
        ELSE 'proven'
    END AS certainty,
    CASE
        WHEN NOT committed THEN false
        WHEN ambiguous THEN NULL
        WHEN list_has_all(coalesce(counted_effects, []), enqueue.expects) THEN false
        WHEN enqueue.expects IS NOT NULL THEN
            if(ended_at IS NULL OR has_gap OR effect_unfinished, NULL, true)
        WHEN len(counted_effects) > 0 THEN false
        WHEN ended_in_skip OR kind = 'lost' THEN true
        WHEN last_outcome = 'done' AND last_observed = enqueue.state THEN false
    END AS effect_lost,
    CASE
        WHEN kind IS NOT NULL THEN NULL
        WHEN enqueue IS NULL THEN 'no-enqueue'
        WHEN pending THEN 'unfinished-transaction'
        WHEN head_cut OR tail_cut OR has_gap THEN 'incomplete-trace'
        WHEN written_at IS NULL AND undone_at IS NULL AND NOT enqueued_outside THEN 'no-write'
        WHEN ambiguous AND old_read_at IS NOT NULL THEN 'overlapping-jobs'
    END AS doubt,
    CASE kind
        WHEN 'phantom' THEN undone_at
        WHEN 'lost' THEN ended_at
        WHEN 'stale' THEN stale_read_at
        WHEN 'early' THEN old_read_at
        WHEN 'latent' THEN published_at
    END AS culprit_at,
    [written_at, coalesce(committed_at, undone_at), if(kind = 'lost', ended_at, NULL)] AS context
FROM kinds;
