-- All that is known about each candidate job, in one row. The verdicts read nothing else.
CREATE TABLE facts AS
WITH effects AS (
    SELECT
        job_key,
        list(label) FILTER (committed) AS counted_effects,
        bool_or(unfinished) AS effect_unfinished
    FROM commit_outcomes
    WHERE kind = 'effect'
    GROUP BY job_key
),
-- Each transaction's last write that no rollback undid.
surviving AS (
    SELECT transaction, max(id) FILTER (undone_id IS NULL) AS write_id, max(undone_id) AS last_undone,
        max(id) AS last_write
    FROM commit_outcomes WHERE kind = 'write' GROUP BY transaction
),
-- How the request that enqueued ended. This is all that a log with no SQL shows of its transaction.
replies AS (
    SELECT enqueue.id, reply.until, reply.outcome, reply.id AS reply_id
    FROM (FROM candidate_events WHERE kind = 'published') AS enqueue
    ASOF JOIN (FROM candidate_events WHERE kind = 'responded') AS reply
        ON reply.actor = enqueue.actor AND enqueue.id < reply.id
    WHERE enqueue.actor_guess IS NULL
),
-- The processes that log all their transactions, or that log their reads and write nothing. One
-- stream can hold a worker at debug level and a web process at info level, even with no pids.
sql_loggers AS (
    SELECT file, process, job_key IS NOT NULL AS in_jobs
    FROM events
    WHERE complete AND kind IN ('begin', 'write', 'read', 'commit', 'rollback')
    GROUP BY ALL
    HAVING bool_or(kind IN ('begin', 'commit', 'rollback')) OR NOT bool_or(kind = 'write')
),
-- The enqueues around which a transaction would have shown. An application logs only the commits
-- that it chooses to, so another request's commit says nothing about this one.
in_view AS (
    SELECT enqueue.id
    FROM (FROM candidate_events WHERE kind = 'published') AS enqueue
    LEFT JOIN (
        SELECT actor, bool_or(kind = 'start') AS is_job, bool_or(kind IN ('begin', 'commit', 'rollback')) AS transacts
        FROM candidate_events GROUP BY actor
    ) USING (actor)
    LEFT JOIN sql_loggers AS logger
        ON logger.file = enqueue.file AND logger.process IS NOT DISTINCT FROM enqueue.process
    WHERE transacts OR (enqueue.complete AND (NOT in_jobs OR in_jobs AND is_job))
),
-- The earliest that each job can have begun, by its enqueuer's clock.
first_runs AS (
    SELECT job.job_key, min(run.stamp - coalesce(shift, 0) - if(maybe_ahead OR NOT trusted, slack, 0)) AS stamp
    FROM jobs AS job
    JOIN candidate_events AS enqueue ON enqueue.id = published_id
    JOIN candidate_events AS run ON run.job_key = job.job_key AND run.kind <> 'published'
    JOIN clocks ON publisher = enqueue.clock AND worker = run.clock AND NOT incomparable
    GROUP BY job.job_key
),
-- The numbered lines after which one is missing.
gaps AS (
    SELECT process, seq FROM events
    WHERE process IN (SELECT process FROM processes WHERE has_gap)
    QUALIFY lead(seq) OVER (PARTITION BY process ORDER BY seq) > seq + 1
),
-- A savepoint undid the enqueue and kept every write to the job's row, or the other way round. The
-- log then cannot tell whether the job was meant for what was kept or for what was undone.
parted AS (
    SELECT job_key
    FROM links JOIN jobs AS job USING (job_key)
    JOIN commit_outcomes AS anchor ON anchor.id = anchor_id
    JOIN commit_outcomes AS w ON w.transaction = anchor.transaction AND key_of(w.entity) = job.argument
    WHERE basis = 'enclosing' AND anchor.transaction IN (SELECT transaction FROM undone)
        AND w.kind = 'write' AND alike(type_of(w.entity), type_of(job.entity))
    GROUP BY job_key
    HAVING bool_and(w.committed <> anchor.committed)
),
-- Enqueued outside a transaction, after the same actor's every write of the row was undone.
forsaken AS (
    SELECT job.job_key, max(w.id) AS write_id, max(w.undone_id) AS undone_id
    FROM jobs AS job
    JOIN commit_outcomes AS enqueue ON enqueue.id = published_id
    JOIN commit_outcomes AS w ON w.actor = enqueue.actor AND key_of(w.entity) = job.argument
    WHERE NOT enqueue.inside AND NOT job.exact AND enqueue.actor_guess IS NULL AND w.kind = 'write'
        AND alike(type_of(w.entity), type_of(job.entity))
    GROUP BY job.job_key
    HAVING bool_and(coalesce(w.undone_id < enqueue.id, false))
),
-- The jobs that had their row in hand: they loaded it and then updated it, or Active Job loaded it
-- as an argument and then started them.
holders AS (
    SELECT job_key
    FROM jobs AS job JOIN readings USING (job_key) JOIN candidate_events AS later USING (job_key)
    WHERE later.id > read_id AND later.entity = job.entity AND later.complete
        AND (later.kind = 'start' AND job.starts = 1 OR later.kind = 'write' AND NOT later.inserted)
),
-- Told apart only by their entity, two requests close together may have swapped lines.
crowded AS (
    SELECT transaction FROM (
        SELECT
            transaction, zoned,
            stamp - lag(stamp) OVER (PARTITION BY actor ORDER BY id) AS quiet
        FROM commit_outcomes WHERE kind = 'write' AND actor_guess = 'entity'
    )
    WHERE quiet < if(zoned IS NULL, 1000, 60000000)
)
SELECT
    job.* REPLACE (
        if(type_of(job.entity) = '', coalesce(own_need.entity, job.entity), job.entity) AS entity
    ),

    -- The write that the job needs.
    link.basis,
    anchor_id,
    anchor.kind = 'write' AS anchored_on_write,
    coalesce(anchor.committed AND (anchored_on_write OR NOT job.exact), false) AS committed,
    coalesce(anchor.undone_id, if(job.exact, request.undone_id, NULL)) AS undone_id,
    -- The log ends before it shows whether that write commits.
    coalesce(
        anchor.unfinished AND anchor.undone_id IS NULL
        OR job.exact AND NOT (anchor.committed AND anchored_on_write) AND request.unfinished
        OR job.exact AND anchor.unfinished,
        false
    ) AS pending,
    anchor.commit_id,
    anchor.begin_id,
    anchor.shows_endings,
    anchor.stamp AS anchor_stamp,
    coalesce(own_need.write_id, surviving.write_id, last_write, forsaken.write_id) AS write_id,
    -- The rollback that undid every write that the job can have been for, but not its enqueue.
    CASE
        WHEN link.basis IS NULL THEN forsaken.undone_id
        WHEN link.basis = 'enclosing' AND anchor.committed AND surviving.write_id IS NULL THEN last_undone
    END AS writes_undone_id,
    job.job_key IN (FROM parted) AS parted,
    coalesce(link.basis = 'enclosing' AND NOT enqueue.inside, false) AS before_begin,
    -- It may be for the write that follows its enqueue, and is not known to have waited for that.
    next_write.id IS NOT NULL AND (next_write.committed AND first_runs.stamp > next_commit.until) IS NOT true
        AS ahead_of_next_write,
    own_need.job_key IS NOT NULL AS needs_a_row,
    coalesce(own_need.keyed, false) AS needs_a_keyed_row,
    coalesce(own_need.keyed AND own_need.existed, false) AS row_existed,
    coalesce(own_need.inserted AND job.job_key IN (FROM holders), false) AS found_new_row,
    own_need.states AS needed_states,
    -- A transaction that writes nothing cannot be raced, but only a complete log can show that.
    surviving.write_id IS NOT NULL OR coalesce(last_undone >= anchor.undone_id, false) AS wrote,
    coalesce(anchor.complete, false) AS complete,
    anchor.actor_guess,

    -- How good the evidence is. Nothing is proven unless it is `solid`: the transaction's lines are
    -- all there and surely its own, and so are the job's.
    coalesce(
        anchor.one_file AND (anchor.actor_guess IS NULL OR (
            anchor.actor_guess = 'entity' AND anchor.transaction NOT IN (FROM crowded)
        ))
        AND NOT before_begin AND NOT job.ambiguous AND NOT job.joined_by_time AND job.job_key NOT IN (FROM parted)
        AND job.job_key NOT IN (SELECT job_key FROM candidate_events WHERE inferred AND job_key IS NOT NULL)
        AND anchor.actor NOT IN (SELECT actor FROM candidate_events WHERE inferred AND actor IS NOT NULL)
        AND NOT EXISTS (
            FROM gaps WHERE gaps.process = anchor.process
                AND (job.exact OR gaps.seq BETWEEN anchor.first_seq AND anchor.last_seq - 1)
        ),
        false
    ) AS solid,
    coalesce(head_cut, false) AS head_cut,
    coalesce(has_gap, false) AS has_gap,
    coalesce(ended, false) AS ended,
    job.exact AND NOT coalesce(ended, false) AND request.seq IS NOT NULL AS tail_cut,
    coalesce(head_cut OR has_gap OR tail_cut OR enqueue.before_orphan_ending, false) AS incomplete,

    -- The enqueue. `request` is the call, which a trace logs apart from the job's publication.
    -- A rollback takes the call back. A crash does not: a write that committed earlier is owed its job.
    request.committed OR request.undone_id IN (SELECT id FROM steps WHERE kind = 'crash') AS request_stands,
    if(request.expects = '', [], string_split(request.expects, chr(10))) AS owed_effects,
    job.exact AND published_id IS NULL AND starts > 0 AS inline,
    enqueue.in_transaction AS said_inside,
    enqueue.process AS publisher,
    coalesce(enqueue.deferrable_enqueue, false) AS deferrable_enqueue,
    coalesce(enqueue.client_may_defer, false) AS client_may_defer,
    coalesce(enqueue.before_orphan_ending, false) AS begins_mid_transaction,
    enqueue.complete IS NOT true AND enqueue.actor_guess IS NULL AS request_logs_no_write,
    enqueue.in_transaction IS NOT NULL OR coalesce(published_id IN (FROM in_view), false) AS shows_transactions,
    reply_id,
    first_runs.stamp > replies.until AS started_after_reply,
    coalesce(replies.outcome <> 'done', false) AS request_failed,

    -- The run.
    coalesce(cut_short, duration < fast_below, false) AS too_fast,
    coalesce(watched, false) AS watched,
    coalesce(contested, false) AS contested,
    -- It succeeded without a write, where other jobs of its class do write.
    coalesce(
        link.basis = 'enclosing' AND shows_reads AND NOT worked AND last_outcome = 'done' AND class_writes,
        false
    ) AS wrote_nothing,
    duration >= fast_below AS took_its_time,
    -- What an early job looks like from outside. Each can have an innocent cause.
    skipped OR not_found OR too_fast OR wrote_nothing AS symptom,
    -- One attempt may send two mails on purpose, so an effect must be owed or the job have run twice.
    list_filter(
        counted_effects, lambda effect: coalesce(list_contains(owed_effects, effect), job.starts > 1)
    ) AS intended_effects,
    len(intended_effects) > list_unique(intended_effects) AS repeated_an_effect,
    starts.* EXCLUDE (job_key),
    readings.* EXCLUDE (job_key),
    effects.* EXCLUDE (job_key)
FROM jobs AS job
JOIN overview USING (job_key)
LEFT JOIN speeds USING (class)
LEFT JOIN (SELECT class, bool_or(writes_rows) AS class_writes FROM overview GROUP BY class) USING (class)
LEFT JOIN attributed USING (job_key)
LEFT JOIN links AS link USING (job_key)
LEFT JOIN starts USING (job_key)
LEFT JOIN readings USING (job_key)
LEFT JOIN effects USING (job_key)
LEFT JOIN forsaken USING (job_key)
LEFT JOIN first_runs USING (job_key)
LEFT JOIN commit_outcomes AS anchor ON anchor.id = anchor_id
LEFT JOIN commit_outcomes AS enqueue ON enqueue.id = published_id
LEFT JOIN commit_outcomes AS request ON request.id = requested_id
LEFT JOIN next_writes ON next_writes.job_key = job.job_key
LEFT JOIN commit_outcomes AS next_write ON next_write.id = next_writes.write_id
LEFT JOIN (SELECT id, until FROM candidate_events) AS next_commit ON next_commit.id = next_write.commit_id
LEFT JOIN replies ON replies.id = published_id
LEFT JOIN surviving ON surviving.transaction = anchor.transaction
LEFT JOIN processes ON processes.process = job.trace
-- Of the rows that the job needs, the one that its argument names, or else the first written.
LEFT JOIN (
    SELECT needs.* FROM needs JOIN jobs USING (job_key)
    QUALIFY row_number() OVER (
        PARTITION BY job_key ORDER BY key_of(needs.entity) = argument DESC, write_id
    ) = 1
) AS own_need ON own_need.job_key = job.job_key;
