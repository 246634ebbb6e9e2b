-- Finds the transactions among the candidate events, and what became of each thing done in one.

-- name: steps
-- Each actor's events, cut into stretches at every begin and every ending. `transaction` names the
-- stretch, and `inside` says whether one was really open at that event.
CREATE TABLE steps AS
WITH counted AS (
    SELECT
        id, kind, in_transaction,
        hash(
            actor,
            count(*) FILTER (kind = 'begin') OVER so_far,
            count(*) FILTER (kind IN ('commit', 'rollback', 'crash')) OVER earlier
        ) AS transaction,
        lag(stamp) OVER so_far AS previous_stamp,
        lead(stamp + resolution) OVER so_far AS next_stamp
    FROM candidate_events
    WHERE actor IS NOT NULL
    WINDOW
        so_far AS (PARTITION BY actor ORDER BY id),
        earlier AS (so_far ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
),
firsts AS (
    SELECT
        transaction,
        min(id) FILTER (kind = 'begin' OR in_transaction) AS opened_id,
        min(id) FILTER (kind = 'write' AND in_transaction IS NULL) AS written_id,
        bool_or(kind IN ('commit', 'rollback')) AS ends
    FROM counted
    GROUP BY transaction
)
SELECT
    candidate_events.*, transaction, previous_stamp, next_stamp,
    coalesce(
        candidate_events.in_transaction,
        -- An application logs a write and then a commit, and leaves the beginning unsaid.
        opened_id <= id OR (candidate_events.complete IS NOT true AND written_id <= id AND ends),
        false
    ) AS inside
FROM candidate_events JOIN counted USING (id) JOIN firsts USING (transaction);

-- How each stretch ended. Its commit took effect after `surely_since`, probably after `since`, which
-- rests on the COMMIT line's own duration, and before `until`.
CREATE TABLE transactions AS
SELECT
    transaction,
    min(id) FILTER (kind = 'begin') AS begin_id,
    min(id) FILTER (kind IN ('commit', 'rollback', 'crash')) AS ending_id,
    coalesce(bool_or(kind = 'commit'), false) AS commits,
    -- The commit cannot have come before the last thing that is known to be inside it.
    -- The recorder, which numbers its lines, takes the time itself just before it sends the COMMIT.
    -- So does a span.
    greatest(min(since) FILTER (kind = 'commit' AND (seq IS NOT NULL OR traced)), max(stamp) FILTER (
        kind IN ('begin', 'savepoint', 'release', 'rollback-to') OR (kind = 'commit' AND ahead)
        OR (inside AND kind IN ('write', 'read'))
        OR (kind = 'published' AND (in_transaction OR (inside AND complete)))
    )) AS surely_since,
    min(since) FILTER (kind = 'commit') AS since,
    min(coalesce(until, least(next_stamp, stamp + 100000)))
        FILTER (kind IN ('commit', 'rollback', 'crash')) AS until,
    -- If its lines are in several files, one that was not given may hold more of them.
    min(file) FILTER (inside OR kind IN ('commit', 'rollback'))
        = max(file) FILTER (inside OR kind IN ('commit', 'rollback'))
        -- Or it was open while its log was rotated, and no file is missing in between.
        OR coalesce(
            ending_id IS NOT NULL AND count(DISTINCT file) = 2
            AND bool_and(actor_guess IS NULL AND zoned IS NOT NULL)
            AND max(file_begins) - min(file_ends) BETWEEN if(begin_id IS NULL, -20000, -1e15) AND 1000000,
            false
        ) AS one_file,
    count(*) FILTER (kind = 'write' AND inside) AS writes,
    min(seq) AS first_seq,
    max(seq) AS last_seq
FROM steps
JOIN (SELECT file, first_stamp AS file_begins, last_stamp AS file_ends FROM files) USING (file)
GROUP BY transaction;

-- The events between `after` and `at_id` were undone by a rollback to a savepoint.
CREATE TABLE undone (transaction UBIGINT, after BIGINT, at_id BIGINT);

-- name: savepoints
-- Fills `undone`. Names repeat: after SAVEPOINT a twice and one RELEASE a, `a` is the first again.
-- So only replaying the stack, newest first, tells which savepoint is meant. A name that is not
-- on the stack was set before the log begins, below everything that is.
CREATE MACRO depth(stack, name) AS coalesce(list_position(stack.names, name), len(stack.names) + 1);

INSERT INTO undone
WITH moves AS (
    SELECT
        transaction,
        -- list_reduce wants its state and its items to be of one type.
        list({
            'kind': kind::VARCHAR, 'names': [label], 'positions': [id],
            'stretches': []::BIGINT[][]
        } ORDER BY id) AS moves
    FROM steps
    WHERE kind IN ('savepoint', 'release', 'rollback-to')
    GROUP BY transaction
    HAVING bool_or(kind = 'rollback-to')
),
replayed AS (
    SELECT transaction, unnest(list_reduce(
        moves,
        lambda stack, step: {
            'kind': step.kind,
            'names': if(
                step.kind = 'savepoint',
                step.names || stack.names,
                stack.names[depth(stack, step.names[1]) + (step.kind = 'release')::INTEGER:]
            ),
            'positions': if(
                step.kind = 'savepoint',
                step.positions || stack.positions,
                stack.positions[depth(stack, step.names[1]) + (step.kind = 'release')::INTEGER:]
            ),
            'stretches': if(
                step.kind = 'rollback-to',
                stack.stretches
                    || [[coalesce(stack.positions[depth(stack, step.names[1])], 0), step.positions[1]]],
                stack.stretches
            )
        },
        {'kind': '', 'names': []::VARCHAR[], 'positions': []::BIGINT[], 'stretches': []::BIGINT[][]}
    ).stretches) AS stretch
    FROM moves
)
SELECT transaction, stretch[1], stretch[2] FROM replayed;

-- name: commit_outcomes
-- What became of each write, enqueue and effect, and between which times it became visible. One
-- outside any transaction counts as a transaction of its own, which commits at once.
CREATE TABLE commit_outcomes AS
WITH rolled_back AS (
    SELECT id, min(at_id) AS at_id
    FROM steps JOIN undone USING (transaction)
    WHERE id > after AND id < at_id
    GROUP BY id
)
SELECT
    step.* EXCLUDE (since, until, transaction),
    if(inside, transaction, hash(id)) AS transaction,
    if(inside, coalesce(at_id, if(commits, NULL, ending_id)), NULL) AS undone_id,
    NOT inside OR (commits AND at_id IS NULL) AS committed,
    inside AND ending_id IS NULL AS unfinished,
    if(inside, if(commits, ending_id, NULL), id) AS commit_id,
    if(inside, begin_id, NULL) AS begin_id,
    if(inside, surely_since, coalesce(step.since, previous_stamp)) AS surely_since,
    if(inside, greatest(whole.since, surely_since), step.since) AS since,
    if(inside, whole.until, coalesce(step.until, stamp + 100000)) AS until,
    -- A COMMIT follows whose BEGIN is not in the log, so this may well have been inside.
    NOT inside AND in_transaction IS NULL AND begin_id IS NULL AND ending_id IS NOT NULL
        AND (complete OR writes = 0) AS before_orphan_ending,
    coalesce(one_file, true) OR seq IS NOT NULL OR traced IS true AS one_file,
    writes,
    first_seq,
    last_seq
FROM steps AS step
JOIN transactions AS whole USING (transaction)
LEFT JOIN rolled_back USING (id)
WHERE kind IN ('write', 'enqueue-requested', 'published', 'effect');
