-- Grades the jobs of production logs, where order comes from clocks and lines may be missing.
-- Times are in microseconds. `basis` says how a job is tied to a write (links.sql), and `exposed`
-- how sure it is that the job was visible before that write's transaction ended (exposure.sql).
-- In each CASE the first line that fits decides, so a line may assume that those above it failed.
INSERT INTO grades BY NAME
WITH signs AS (
    SELECT
        *,
        -- It came to nothing, as a job that saw the old state and gave up would.
        symptom OR (NOT worked AND took_its_time IS NOT true) AS idle,
        -- The transaction has no end in the log. That leaves the job undecided, except in a log
        -- that never shows commits, whose enqueue line says by itself that it was inside.
        pending AND (shows_endings OR complete OR said_inside IS NULL) AS undecided,
        -- Enqueued inside a transaction that wrote, or that may have written unlogged.
        basis = 'enclosing' AND NOT undecided AND (wrote OR NOT complete) AS raceable,
        -- It may have started before the commit, allowing for a worker's clock that is ahead.
        coalesce(start_lag <= slack + if(start_unseen AND shows_reads, 1000000, 0), true) AS started_in_time,
        -- With no enqueue in the log, a job is more than a suspect only if its row is not in doubt.
        needs_a_keyed_row AND NOT contested AND actor_guess IS DISTINCT FROM 'process' AS same_row
    FROM facts LEFT JOIN exposure USING (job_key)
    WHERE NOT exact AND NOT in_a_test
)
SELECT
    job_key,

    CASE
        -- Enqueue, SAVEPOINT, UPDATE, ROLLBACK TO, COMMIT. One enqueued after the rollback may be
        -- there to report the failure.
        WHEN writes_undone_id IS NOT NULL AND actor_guess IS DISTINCT FROM 'process'
            AND (basis IS NOT NULL OR symptom) AND saw_new IS NOT true AND published_id IS NOT NULL
            THEN if(parted AND published_id < writes_undone_id AND idle, 'likely', 'suspect')
        -- No rollback is seen. A log with no SQL still hints at one: a 500, and a job that gave up.
        WHEN undone_id IS NULL OR committed OR undecided THEN
            if(NOT shows_transactions AND request_failed AND symptom, 'suspect', NULL)
        -- Enqueue, BEGIN, UPDATE, ROLLBACK. The job may have been meant to run either way.
        WHEN raceable AND exposed IS NOT NULL AND before_begin THEN if(symptom, 'likely', 'suspect')
        -- BEGIN, UPDATE, enqueue, ROLLBACK.
        WHEN raceable AND exposed IS NOT NULL AND published_id IS NOT NULL THEN
            proven_if(solid AND wrote AND exposed = 'proven' AND (ran OR complete))
        -- No enqueue is logged, but the job met a write of its row that was then rolled back.
        WHEN basis = 'overlap' AND start_lag < 2000000 AND (idle OR start_lag < 0) THEN
            if(same_row AND start_lag < 0 AND idle, 'likely', 'suspect')
    END AS phantom,

    -- A job that has not run may still be queued, so only an enqueue that raised shows a loss.
    CASE WHEN committed AND NOT ran AND refused AND published_id IS NULL THEN 'likely' END AS lost,

    -- Never proven: a later write that nobody logged may have put the old state back.
    CASE
        WHEN old_id IS NULL OR NOT committed OR ambiguous THEN NULL
        -- Enqueued after the commit. Within 0.1 s there has been little time for such a write.
        WHEN basis = 'earlier' AND shows_transactions THEN
            if(old_is_known OR (skipped AND start_lag BETWEEN 0 AND 100000), 'likely', 'suspect')
        WHEN raceable AND NOT started_in_time AND old_is_known THEN 'likely'
    END AS stale,

    CASE
        WHEN undecided OR (raceable AND undone_id IS NOT NULL) THEN NULL
        WHEN raceable THEN CASE
            -- The best evidence is a value: the request wrote `paid`, and the job saw `pending`.
            WHEN old_id IS NOT NULL THEN CASE
                -- Among a process's threads, an INSERT with no key may be anyone's.
                WHEN actor_guess = 'process' AND NOT needs_a_keyed_row THEN 'suspect'
                WHEN started_in_time THEN proven_if(solid AND old_near_commit AND start_lag <= 0)
                -- It may as well have seen a later change that nobody logged.
                WHEN exposed IS NULL THEN 'suspect'
            END
            WHEN saw_new THEN NULL
            -- It came before the BEGIN and did its work, so it may not need that write at all.
            WHEN before_begin AND (NOT idle OR actor_guess IS NOT NULL) THEN if(read_lead > 0, 'suspect', NULL)

            -- Next comes order: the job's SELECT of its row ended before the COMMIT began.
            WHEN surely_read_before THEN proven_if(solid)
            -- A line can be stamped late, which moves the commit's beginning later too. So a job
            -- that did its work needs a lead of 0.1 s, and one that came to nothing needs any.
            WHEN trusted_read_lead > if(idle, 0, 100000) THEN proven_if(solid)
            -- The weaker signs below count only if the job was not held back until the commit.
            WHEN exposed IS NULL THEN if(symptom AND start_lag < 0, 'suspect', NULL)
            WHEN read_lead > if(trusted, 2000, 100000) THEN 'likely'
            -- The SELECT began before the COMMIT ended. Either may have won, so a symptom decides.
            WHEN read_overlap > 0 AND (symptom OR (idle AND needs_a_keyed_row)) THEN 'likely'
            WHEN overlap_if_ahead > 0 AND symptom AND needs_a_row THEN 'likely'

            -- Last, with no read of its row in the log: it started in time, and then gave up.
            WHEN symptom AND read_its_row IS NOT true AND started_in_time AND exposed = 'proven'
                AND (needs_a_row OR NOT shows_reads)
                -- Not finding a row that was there all along is no race, unless a retry found it.
                AND NOT (not_found AND row_existed AND NOT succeeded_on_retry)
                THEN 'likely'
            -- It was over before the commit, so whatever it read of its row, it read too soon.
            WHEN done_before_commit AND said_inside AND needs_a_row AND idle AND NOT shows_reads
                THEN 'likely'
        END
        -- No enqueue is logged, as with Celery's log beside PostgreSQL's. The write that the job
        -- met may be a stranger's, so the same kinds of evidence give at most `likely`.
        WHEN basis = 'overlap' AND committed THEN CASE
            WHEN saw_new THEN NULL
            WHEN NOT needs_a_keyed_row THEN
                if((symptom OR failed_unexplained) AND coalesce(read_overlap, -start_lag) > 0, 'suspect', NULL)
            WHEN old_id IS NOT NULL AND start_lag < 0 THEN 'likely'
            WHEN read_lead > 0 AND (symptom OR NOT (worked AND joined_by_time))
                THEN if(same_row, 'likely', 'suspect')
            WHEN read_overlap > 0 AND symptom
                THEN if(same_row AND ran_before_commit, 'likely', 'suspect')
            WHEN symptom AND start_lag < 0 AND read_overlap IS NULL THEN 'suspect'
        END
        -- It saw the state from before its request's write, and no line shows when that committed.
        WHEN basis = 'earlier' AND NOT shows_transactions AND old_id IS NOT NULL AND NOT ambiguous THEN
            if(old_is_known OR (skipped AND start_lag BETWEEN 0 AND 100000), 'likely', 'suspect')
        -- Enqueue, and then UPDATE, with no transaction. The job may not need that write at all.
        WHEN basis = 'later' AND actor_guess IS NULL THEN
            if(symptom AND (old_id IS NOT NULL OR read_lead > 0), 'suspect', NULL)
        -- Its request committed afterwards, and logs neither a write nor a beginning.
        WHEN begins_mid_transaction AND request_logs_no_write AND (skipped OR not_found)
            THEN 'suspect'
        -- Symptoms alone, unless the log shows that no transaction can have caused them.
        WHEN basis IS NULL AND NOT shows_transactions AND started_after_reply IS NOT true
            AND NOT watched
            THEN if(not_found OR too_fast, 'suspect', NULL)
    END AS early,

    -- Never proven: these logs do not say how often an effect is meant to happen.
    CASE WHEN repeated_an_effect AND NOT ambiguous AND NOT undecided THEN 'likely' END AS duplicate,

    CASE
        WHEN raceable AND undone_id IS NULL AND exposed IS NOT NULL AND before_begin THEN 'suspect'
        WHEN raceable AND undone_id IS NULL AND exposed IS NOT NULL AND published_id IS NOT NULL
            THEN proven_if(
                solid AND wrote AND committed AND exposed = 'proven'
                -- If it saw an old state or has symptoms, it may have come to harm after all.
                AND maybe_saw_old IS NOT true AND (saw_new OR NOT symptom)
            )
        -- No enqueue is logged, but a job that ran before the commit was published before it.
        WHEN basis = 'overlap' AND committed AND needs_a_keyed_row AND ran_before_commit
            THEN if(joined_by_time OR NOT same_row, 'suspect', 'likely')
    END AS latent,

    CASE
        WHEN published_id IS NULL AND requested_id IS NULL THEN 'no-enqueue'
        WHEN undecided THEN 'unfinished-transaction'
        WHEN incomplete THEN 'incomplete-trace'
        WHEN ambiguous AND symptom THEN 'overlapping-jobs'
        -- A raceable job with no kind is one that is not known to have been exposed.
        WHEN (raceable OR writes_undone_id IS NOT NULL) AND actor_guess = 'process' THEN 'no-request-id'
        -- Rolled back, and never run while other jobs did: it was held back, and so is safe.
        WHEN raceable AND deferrable_enqueue
            THEN if(undone_id IS NULL OR NOT bool_or(ran) OVER (), 'maybe-deferred', NULL)
        WHEN raceable THEN 'late-commit-line'
        WHEN ahead_of_next_write THEN 'before-next-write'
        WHEN published_id IS NOT NULL AND NOT shows_transactions THEN 'no-transactions'
    END AS doubt
FROM signs;

-- A test's transaction is rolled back whatever the code does, and no worker races it.
INSERT INTO grades BY NAME SELECT job_key, 'test-log' AS doubt FROM facts WHERE in_a_test;
