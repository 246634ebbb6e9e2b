-- One verdict for each candidate job, from the grades of verdicts_exact.sql and verdicts_timed.sql.

-- name: grades
CREATE MACRO proven_if(condition) AS if(coalesce(condition, false), 'proven', 'likely');

-- How sure each kind is for each job, or NULL where the kind does not apply.
CREATE TABLE grades (
    job_key UBIGINT,
    phantom VARCHAR, lost VARCHAR, stale VARCHAR, early VARCHAR, duplicate VARCHAR, latent VARCHAR,
    -- If no kind applies: why the job is not known to be safe either. NULL if it is.
    doubt VARCHAR
);

-- name: verdicts
CREATE TABLE verdicts AS
WITH kinds AS (
    SELECT
        *,
        CASE
            WHEN phantom IS NOT NULL THEN 'phantom'
            WHEN lost IS NOT NULL THEN 'lost'
            WHEN stale IS NOT NULL THEN 'stale'
            WHEN early IS NOT NULL THEN 'early'
            WHEN duplicate IS NOT NULL THEN 'duplicate'
            WHEN latent IS NOT NULL THEN 'latent'
        END AS kind,
        coalesce(phantom, lost, stale, early, duplicate, latent) AS certainty,
        -- Evidence of no harm: it saw the new state, or did not look until the commit was over.
        coalesce(
            maybe_saw_old IS NOT true AND NOT ambiguous AND (
                saw_new OR (exact AND ended AND solid AND ran)
                OR (found_new_row AND NOT symptom)
                -- A write with no transaction in view is only taken to have committed at once.
                OR (committed AND doubt IS DISTINCT FROM 'no-transactions' AND NOT (not_found AND NOT row_existed) AND (
                    read_after_commit OR (ran_after_commit AND (NOT start_unseen OR start_lag > 1000000 AND NOT symptom))
                ))
            ),
            false
        ) AS cleared
    FROM facts JOIN grades USING (job_key)
)
SELECT
    row_number() OVER (ORDER BY first_stamp, job_id, entity) AS number,
    job_key, job, job_id, kind, certainty,
    -- A bare argument is of the type that the other jobs of its class have.
    CASE WHEN type_of(entity) <> '' THEN entity ELSE coalesce(
        mode(nullif(type_of(entity), '')) OVER (PARTITION BY job), 'id'
    ) || entity END AS entity,
    if(untimed, NULL, first_stamp) AS stamp,
    CASE
        -- Symptoms do not show that an effect was owed. Only a retry that worked is a fact.
        WHEN certainty = 'suspect' THEN if(
            kind <> 'phantom' AND NOT ambiguous AND succeeded_on_retry AND NOT ended_empty_handed, false, NULL
        )
        -- No effect is owed for a write that never committed.
        WHEN kind = 'phantom' OR (exact AND NOT committed) THEN false
        WHEN ambiguous THEN NULL
        -- A trace lists the effects that are owed. Other logs tell only how the job ended.
        WHEN list_has_all(coalesce(counted_effects, []), owed_effects) THEN false
        WHEN owed_effects IS NOT NULL THEN if(NOT ended OR has_gap OR effect_unfinished, NULL, true)
        WHEN kind = 'lost' THEN true
        WHEN len(counted_effects) > 0 THEN false
        -- It may yet run again.
        WHEN last_outcome IN ('retry', 'failed') THEN NULL
        WHEN succeeded_on_retry AND NOT ended_empty_handed THEN false
        -- One that is not cleared may have seen the old state, and returned without a word.
        WHEN kind = 'latent' THEN if(last_outcome = 'done' AND NOT symptom AND cleared, false, NULL)
        WHEN ended_empty_handed OR (too_fast AND NOT worked) OR wrote_nothing OR last_outcome = 'raised' THEN true
        WHEN last_outcome = 'done' AND list_contains(needed_states, last_observed) THEN false
    END AS effect_lost,
    coalesce(kind IN ('early', 'stale') AND NOT effect_lost AND (starts > 1 OR succeeded_on_retry), false)
        AS rescued,
    CASE
        WHEN kind IS NOT NULL THEN kind <> 'latent' OR NOT cleared OR effect_lost IS true
        WHEN doubt = 'before-next-write' THEN true
        -- A transaction is over when its request is.
        ELSE NOT (cleared OR in_a_test OR (started_after_reply AND NOT request_failed) IS true)
    END AS at_risk,
    CASE
        WHEN NOT at_risk OR exact OR (certainty = 'proven' AND kind <> 'latent') THEN NULL
        WHEN basis IS NULL AND NOT shows_transactions AND published_id IS NOT NULL THEN 'transactions'
        WHEN before_begin THEN 'call-site'
        WHEN published_id IS NULL AND requested_id IS NULL THEN 'enqueue'
        WHEN kind IN ('phantom', 'lost', 'duplicate') OR old_id IS NOT NULL THEN NULL
        WHEN NOT ran THEN 'worker-log'
        WHEN unordered THEN 'timestamps'
        WHEN NOT shows_reads THEN 'reads'
        ELSE 'state-seen'
    END AS needs,
    if(kind IS NULL, doubt, NULL) AS doubt,
    -- The event that a timeline marks, and those that it shows beside the job's own.
    CASE kind
        WHEN 'phantom' THEN coalesce(undone_id, writes_undone_id, reply_id)
        WHEN 'lost' THEN requested_id
        WHEN 'stale' THEN coalesce(old_after_commit_id, old_id)
        WHEN 'early' THEN coalesce(old_id, read_id, gave_up_id, finish_id)
        WHEN 'latent' THEN published_id
    END AS culprit_id,
    [begin_id, write_id, anchor_id, coalesce(undone_id, commit_id), read_id, writes_undone_id,
        if(basis IS NULL, reply_id, NULL)] AS context
FROM kinds;
