CREATE MACRO proven_if(condition) AS if(coalesce(condition, false), 'proven', 'likely');

-- How sure each kind is, or NULL where it does not apply. A job gets the first that does.
CREATE TABLE verdicts AS
WITH signs AS (
    SELECT
        *,
        skipped OR not_found OR too_fast OR wrote_nothing AS symptom,
        -- It came to nothing, as a job that saw the old state and gave up would.
        symptom OR (NOT worked AND took_its_time IS NOT true) AS idle,
        -- A log that has no commits at all has not been cut short of one.
        pending AND (shows_endings OR exact OR complete OR said_inside IS NULL) AS undecided,
        basis = 'enclosing' AND NOT undecided AND (wrote OR NOT complete) AS raceable,
        coalesce(start_lag <= slack, true) AS started_in_time,
        -- With no enqueue in the log, a job is more than a suspect only if its row is not in doubt.
        needs_a_keyed_row AND NOT contested AND actor_guess IS DISTINCT FROM 'process' AS same_row,
        list_filter(
            counted_effects, lambda effect: coalesce(list_contains(expects, effect), starts > 1)
        ) AS intended_effects
    FROM facts LEFT JOIN exposure USING (job_key)
),
graded AS (
    SELECT
        *,
        CASE
            WHEN undone_id IS NULL OR committed OR undecided THEN
                if(NOT shows_transactions AND request_failed AND symptom, 'suspect', NULL)
            -- What a cut removed may hold another write of the needed state, one that committed.
            WHEN exact THEN if(
                (published_id IS NOT NULL OR (inline AND had_outside_effect AND NOT tail_cut))
                    AND (NOT head_cut OR (old_id IS NOT NULL AND anchored_on_write)),
                proven_if(solid AND NOT tail_cut AND NOT head_cut),
                NULL
            )
            WHEN raceable AND exposed IS NOT NULL AND published_id IS NOT NULL THEN
                proven_if(solid AND wrote AND exposed = 'proven' AND (ran OR complete))
            WHEN basis = 'overlap' AND start_lag < 2000000 AND (idle OR start_lag < 0) THEN
                if(same_row AND start_lag < 0 AND idle, 'likely', 'suspect')
        END AS phantom,
        CASE
            WHEN NOT committed OR ran THEN NULL
            WHEN exact THEN if(request_stands AND ended, proven_if(solid), NULL)
            WHEN refused AND published_id IS NULL THEN 'likely'
        END AS lost,
        CASE
            WHEN old_id IS NULL OR NOT committed OR ambiguous THEN NULL
            WHEN exact THEN if(old_after_commit_id IS NULL, NULL, proven_if(solid))
            -- Just after the commit there has been little time for a later change that nobody logged.
            WHEN basis = 'earlier' THEN
                if(old_is_known OR (skipped AND start_lag BETWEEN 0 AND 100000), 'likely', 'suspect')
            WHEN raceable AND NOT started_in_time AND old_is_known THEN 'likely'
        END AS stale,
        CASE
            WHEN undecided THEN NULL
            WHEN exact THEN if(
                old_id IS NOT NULL AND (anchored_on_write OR (undone_id IS NOT NULL AND NOT head_cut))
                    -- Run inline after its write was undone, a job is right to see the old state.
                    AND (committed OR undone_id IS NULL OR published_id IS NOT NULL),
                proven_if(solid AND (committed OR NOT (tail_cut OR head_cut))),
                NULL
            )
            WHEN raceable AND undone_id IS NOT NULL THEN NULL
            WHEN raceable THEN CASE
                WHEN old_id IS NOT NULL THEN CASE
                    -- Among a process's threads, an INSERT with no key may be anyone's.
                    WHEN actor_guess = 'process' AND NOT needs_a_keyed_row THEN 'suspect'
                    WHEN started_in_time THEN proven_if(solid AND old_near_commit AND start_lag <= 0)
                    -- It may as well have seen a later change that nobody logged.
                    WHEN exposed IS NULL THEN 'suspect'
                END
                WHEN saw_new THEN NULL
                WHEN surely_read_before THEN proven_if(solid)
                -- A line can be stamped late, which moves the commit's beginning later too.
                WHEN trusted_read_lead > if(idle, 0, 100000) THEN proven_if(solid)
                WHEN exposed IS NULL THEN if(symptom AND start_lag < 0, 'suspect', NULL)
                WHEN read_lead > if(trusted, 2000, 100000) THEN 'likely'
                WHEN read_overlap > 0 AND (symptom OR (idle AND needs_a_keyed_row)) THEN 'likely'
                WHEN overlap_if_ahead > 0 AND symptom AND needs_a_row THEN 'likely'
                WHEN symptom AND read_its_row IS NOT true AND started_in_time AND exposed = 'proven'
                    AND (needs_a_row OR NOT shows_reads)
                    -- Its row was there all along, and what it missed did not come with the commit.
                    AND NOT (not_found AND row_existed AND NOT succeeded_on_retry)
                    THEN 'likely'
                -- Whatever it read of its row, it read before the commit.
                WHEN done_before_commit AND said_inside AND needs_a_row AND idle AND NOT shows_reads
                    THEN 'likely'
            END
            WHEN basis = 'overlap' AND committed THEN CASE
                WHEN saw_new THEN NULL
                WHEN NOT needs_a_keyed_row THEN
                    if(symptom AND coalesce(read_overlap, -start_lag) > 0, 'suspect', NULL)
                WHEN old_id IS NOT NULL AND start_lag < 0 THEN 'likely'
                WHEN read_lead > 0 AND (symptom OR NOT (worked AND joined_by_time))
                    THEN if(same_row, 'likely', 'suspect')
                WHEN read_overlap > 0 AND symptom
                    THEN if(same_row AND ran_before_commit, 'likely', 'suspect')
                WHEN symptom AND start_lag < 0 AND read_overlap IS NULL THEN 'suspect'
            END
            WHEN basis = 'later' AND actor_guess IS NULL THEN
                if(symptom AND (old_id IS NOT NULL OR read_lead > 0), 'suspect', NULL)
            -- Its request committed afterwards, and logs neither a write nor a beginning.
            WHEN begins_mid_transaction AND request_logs_no_write AND (skipped OR not_found)
                THEN 'suspect'
            -- Symptoms alone, unless the log shows that they had another cause.
            WHEN basis IS NULL AND NOT shows_transactions AND started_after_reply IS NOT true
                AND NOT watched
                THEN if(not_found OR too_fast, 'suspect', NULL)
        END AS early,
        CASE WHEN len(intended_effects) > list_unique(intended_effects) AND NOT ambiguous THEN
            proven_if(if(exact, solid AND (committed OR NOT (tail_cut OR head_cut)), false))
        END AS duplicate,
        CASE
            WHEN exact THEN if(
                committed AND published_id < commit_id AND NOT head_cut, proven_if(solid), NULL
            )
            WHEN raceable AND undone_id IS NULL AND exposed IS NOT NULL AND published_id IS NOT NULL
                THEN proven_if(
                    solid AND wrote AND committed AND exposed = 'proven'
                    -- With symptoms, it may have come to harm after all.
                    AND (saw_new OR NOT symptom)
                )
            WHEN basis = 'overlap' AND committed AND needs_a_keyed_row AND ran_before_commit
                THEN if(joined_by_time OR NOT same_row, 'suspect', 'likely')
        END AS latent
    FROM signs
),
kinds AS (
    SELECT
        *,
        CASE
            WHEN phantom IS NOT NULL THEN 'phantom'
            WHEN lost IS NOT NULL THEN 'lost'
            WHEN stale IS NOT NULL THEN 'stale'
            WHEN early IS NOT NULL THEN 'early'
            WHEN duplicate IS NOT NULL AND NOT undecided THEN 'duplicate'
            WHEN latent IS NOT NULL THEN 'latent'
        END AS kind
    FROM graded
)
SELECT
    row_number() OVER (ORDER BY first_stamp, job_id, entity) AS number,
    job_key, job, job_id, kind,
    coalesce(phantom, lost, stale, early, duplicate, latent) AS certainty,
    -- A bare argument is of the type that the other jobs of its class have.
    CASE WHEN type_of(entity) <> '' THEN entity ELSE coalesce(
        mode(nullif(type_of(entity), '')) OVER (PARTITION BY job), 'id'
    ) || entity END AS entity,
    if(untimed, NULL, first_stamp) AS stamp,
    CASE
        WHEN kind = 'phantom' OR (exact AND NOT committed) THEN false
        WHEN ambiguous THEN NULL
        WHEN list_has_all(coalesce(counted_effects, []), expects) THEN false
        WHEN expects IS NOT NULL THEN if(NOT ended OR has_gap OR effect_unfinished, NULL, true)
        WHEN kind = 'lost' THEN true
        WHEN len(counted_effects) > 0 THEN false
        WHEN last_outcome IN ('retry', 'failed') THEN NULL
        WHEN succeeded_on_retry AND NOT ended_empty_handed THEN false
        WHEN kind = 'latent' THEN if(
            last_outcome = 'done' AND NOT symptom
                -- One that began first may have seen the old state, and returned without a word.
                AND (saw_new OR shows_reads OR coalesce(start_lag >= 0, true)),
            false,
            NULL
        )
        WHEN ended_empty_handed OR (too_fast AND NOT worked) OR wrote_nothing OR last_outcome = 'raised' THEN true
        WHEN last_outcome = 'done' AND list_contains(needed_states, last_observed) THEN false
    END AS effect_lost,
    coalesce(kind IN ('early', 'stale') AND NOT effect_lost AND (starts > 1 OR succeeded_on_retry), false)
        AS rescued,
    CASE
        WHEN kind IS NOT NULL THEN NULL
        WHEN published_id IS NULL AND requested_id IS NULL THEN 'no-enqueue'
        WHEN exact AND requested_id IS NULL THEN 'no-enqueue'
        WHEN undecided THEN 'unfinished-transaction'
        WHEN head_cut OR tail_cut OR has_gap OR begins_mid_transaction THEN 'incomplete-trace'
        WHEN exact THEN if(anchored_on_write OR undone_id IS NOT NULL, NULL, 'no-write')
        WHEN ambiguous AND symptom THEN 'overlapping-jobs'
        WHEN raceable AND actor_guess = 'process' THEN 'no-request-id'
        WHEN raceable AND deferrable_enqueue
            THEN if(undone_id IS NULL OR NOT bool_or(ran) OVER (), 'maybe-deferred', NULL)
        WHEN raceable THEN 'late-commit-line'
        WHEN published_id IS NOT NULL AND NOT shows_transactions THEN 'no-transactions'
    END AS doubt,
    CASE kind
        WHEN 'phantom' THEN coalesce(undone_id, reply_id)
        WHEN 'lost' THEN requested_id
        WHEN 'stale' THEN coalesce(old_after_commit_id, old_id)
        WHEN 'early' THEN coalesce(old_id, read_id, gave_up_id, finish_id)
        WHEN 'latent' THEN published_id
    END AS culprit_id,
    [begin_id, write_id, anchor_id, coalesce(undone_id, commit_id), read_id, if(basis IS NULL, reply_id, NULL)]
        AS context
FROM kinds;
