-- Sets what each job did against the commit of the write that it needs.

-- Each linked job's events, with their times moved onto its anchor's clock.
CREATE TABLE runs AS
SELECT
    run.* EXCLUDE (since, until, stamp),
    run.stamp - coalesce(shift, 0) AS stamp,
    run.since - coalesce(shift, 0) AS since,
    coalesce(run.until, run.stamp + 1000) - coalesce(shift, 0) AS until,
    coalesce(slack, 0) AS slack,
    coalesce(maybe_ahead, false) AS maybe_ahead,
    coalesce(trusted, run.clock = anchor.clock) AND run.ahead IS NOT true
        -- Written just after the commit's line and stamped long before it: these are two clocks.
        AND (
            run.file = ending.file AND run.line - ending.line BETWEEN 1 AND 10
            AND run.stamp < ending.stamp - 1000000 AND files.direction > 0.5
        ) IS NOT true AS trusted,
    coalesce(incomparable, false) AS incomparable,
    -- How far ahead the worker's clock may be.
    coalesce(if(clocks.trusted AND NOT clocks.maybe_ahead, 0, clocks.slack), 0) AS clock_lead,
    anchor.surely_since AS commit_surely_since,
    anchor.since AS commit_since,
    if(anchor.unfinished, NULL, anchor.until) AS commit_until
FROM links AS link
JOIN commit_outcomes AS anchor ON anchor.id = anchor_id
JOIN candidate_events AS run ON run.job_key = link.job_key
LEFT JOIN candidate_events AS ending ON ending.id = anchor.commit_id
LEFT JOIN files ON files.file = run.file
LEFT JOIN clocks ON publisher = anchor.clock AND worker = run.clock
WHERE run.kind NOT IN ('enqueue-requested', 'published');

-- When each job ran, as against that commit.
CREATE TABLE starts AS
SELECT
    job_key,
    -- How long after the commit was surely over the job first showed. Negative is before.
    min(if(kind = 'finish', coalesce(since, stamp), stamp) - commit_until) FILTER (NOT incomparable)
        AS start_lag,
    max(slack) AS slack,
    -- Its first line comes from some way into its run, and does not say how far.
    arg_min(kind NOT IN ('received', 'start') AND since IS NULL AND resolution > 0, id) AS start_unseen,
    -- Every line of it came after the commit, even if the worker's clock is ahead.
    coalesce(bool_and(coalesce(
        NOT incomparable AND if(kind = 'finish', coalesce(since, stamp), stamp) - clock_lead >= commit_until, false
    )), false) AS ran_after_commit,
    bool_or(incomparable) AS unordered,
    bool_and(trusted) AS trusted,
    -- Two hosts' clocks differ a little even when nothing shows it.
    coalesce(bool_or(until < commit_since - if(trusted, 0, 100000) AND NOT incomparable), false)
        AS ran_before_commit,
    coalesce(bool_or(trusted AND until < commit_since), false) AS ran_before_commit_on_one_clock,
    coalesce(bool_or(trusted AND outcome = 'done' AND until <= commit_until), false) AS done_before_commit,
    coalesce(bool_or(trusted AND until <= commit_surely_since), false) AS surely_ran_before_commit
FROM runs
GROUP BY job_key;

-- What the job saw of the rows that it needs: by the value, or else by when it looked.
CREATE TABLE readings AS
WITH looks AS (
    SELECT
        run.*,
        need.entity AS row,
        need.keyed,
        need.inserted AS row_inserted,
        need.write_id,
        run.state IS NOT NULL AND run.kind <> 'read' AS has_value,
        -- Whether it saw something other than what the transaction wrote. NULL if that is unknown.
        CASE
            WHEN NOT has_value THEN NULL
            WHEN list_contains(need.states, run.state) THEN false
            WHEN run.exact THEN NOT (need.states = ['present'] AND run.state <> 'missing')
            WHEN list_contains(need.states, enum_member(run.state))
                OR list_contains(list_transform(need.states, lambda s: enum_member(s)), run.state) THEN false
            -- The application says so itself, and its line for the write may not tell an insert.
            WHEN run.state = 'missing' AND run.kind = 'observed' AND run.stamp <= run.commit_until
                THEN true
            -- A row that is only updated was there all along: not finding it is no race.
            WHEN run.state = 'missing' THEN if(need.inserted, true, NULL)
            WHEN need.inserted THEN false
            WHEN list_contains(need.states, 'missing') THEN true
            -- The same field with another value: `status=pending`, where `status=paid` was written.
            WHEN list_contains(list_transform(need.states, lambda s: type_of(s)), type_of(run.state))
                THEN true
        END AS differs
    FROM runs AS run
    JOIN jobs AS job USING (job_key)
    JOIN needs AS need ON need.job_key = run.job_key AND CASE
        WHEN coalesce(key_of(run.entity), '') <> '' THEN key_of(run.entity) = key_of(need.entity)
            AND alike(type_of(run.entity), type_of(need.entity))
        ELSE run.kind <> 'read' AND key_of(need.entity) = job.argument
            AND alike(coalesce(type_of(run.entity), ''), type_of(need.entity))
    END
    WHERE run.kind IN ('read', 'observed', 'skip', 'finish')
),
-- Who else wrote the state that it saw: before the needed write, or after it.
sources AS (
    SELECT
        look.id,
        bool_or(other.id < look.write_id) AS was_previous,
        bool_or(
            other.id > look.write_id AND other.stamp <= look.until
            AND if(look.exact, coalesce(other.undone_id > look.id, true), other.undone_id IS NULL)
        ) AS is_newer
    FROM looks AS look
    JOIN commit_outcomes AS other ON other.entity = look.row AND other.state = look.state
    WHERE look.differs AND other.kind = 'write' AND (NOT look.exact OR other.process = look.process)
    GROUP BY look.id
),
-- A state that differs is the old one, unless it came later. `shipped` is not old if someone wrote
-- it after `paid`, or if the job had already seen `paid`.
valued AS (
    SELECT
        *,
        coalesce(
            differs AND is_newer IS NOT true
            AND bool_or(NOT differs) OVER (PARTITION BY job_key, row ORDER BY id) IS NOT true,
            false
        ) AS old,
        kind = 'read' AND locking IS NOT true AND NOT incomparable AS timed
    FROM looks LEFT JOIN sources USING (id)
),
attempts AS (
    SELECT
        valued.*,
        start.stamp AS attempt_start,
        -- What a retry saw does not clear the attempt that gave up before it.
        min(valued.id) FILTER (valued.kind = 'skip' OR valued.state = 'missing')
            OVER (PARTITION BY valued.job_key) < start.id AS second_try
    FROM valued ASOF LEFT JOIN (FROM runs WHERE kind = 'start') AS start
        ON start.job_key = valued.job_key AND valued.id >= start.id
),
by_row AS (
    SELECT
        *,
        bool_or(has_value AND (NOT differs OR is_newer) AND second_try IS NOT true)
            OVER (PARTITION BY job_key, row) IS true AS row_was_new
    FROM attempts
)
SELECT
    job_key,
    min(id) FILTER (old) AS old_id,
    -- On hosts whose clocks differ, a first attempt can seem to come after its own retry.
    bool_or(old OR (differs AND is_newer IS NOT true AND NOT trusted)) AS maybe_saw_old,
    min(id) FILTER (old AND attempt_start > commit_until) AS old_after_commit_id,
    -- A row that is missing long after its commit may as well have been deleted since.
    coalesce(bool_or(
        old AND if(state = 'missing', coalesce(attempt_start, stamp) <= commit_until + 1000000, was_previous)
    ), false) AS old_is_known,
    coalesce(bool_or(
        old AND trusted AND (keyed OR row_inserted) AND until <= commit_until + 1000000
    ), false) AS old_near_commit,
    -- The new state of one row does not clear an earlier read of another.
    bool_or(row_was_new) AND bool_or(
        NOT row_was_new AND timed AND coalesce(since, stamp) < commit_until
    ) IS NOT true AS saw_new,
    coalesce(bool_or(NOT differs AND trusted AND until < commit_until - resolution), false)
        AS saw_new_before_commit_line,
    min(id) FILTER (timed) AS read_id,
    -- A read with no duration may have begun long before its line.
    coalesce(bool_and(coalesce(
        NOT incomparable AND since - clock_lead >= commit_until, false
    )) FILTER (kind = 'read'), false) AS read_after_commit,
    coalesce(bool_or(kind = 'read'), false) AS read_its_row,
    coalesce(bool_or(timed AND keyed AND trusted AND until <= commit_surely_since), false)
        AS surely_read_before,
    -- By how much a read ended before the commit began, and began before the commit ended.
    max(commit_since - until) FILTER (timed AND keyed) AS read_lead,
    max(commit_since - until) FILTER (timed AND keyed AND trusted) AS trusted_read_lead,
    max(commit_until - coalesce(since, stamp) + slack) FILTER (timed AND maybe_ahead) AS overlap_if_ahead,
    max(commit_until - coalesce(since, stamp) + if(trusted, 0, slack)) FILTER (timed)
        AS read_overlap
FROM by_row
GROUP BY job_key;
