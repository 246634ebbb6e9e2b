-- Each actor's events, cut into transactions at every begin and every ending.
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
    FROM story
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
    story.*, transaction, previous_stamp, next_stamp,
    coalesce(
        story.in_transaction,
        -- An application logs a write and then a commit, and leaves the beginning unsaid.
        opened_id <= id OR (story.complete IS NOT true AND written_id <= id AND ends),
        false
    ) AS inside
FROM story JOIN counted USING (id) JOIN firsts USING (transaction);

CREATE TABLE transactions AS
SELECT
    transaction,
    min(id) FILTER (kind = 'begin') AS begin_id,
    min(id) FILTER (kind IN ('commit', 'rollback', 'crash')) AS ending_id,
    coalesce(bool_or(kind = 'commit'), false) AS commits,
    -- The commit cannot have come before the last thing that is known to be inside it.
    max(stamp) FILTER (
        kind IN ('begin', 'savepoint', 'release', 'rollback-to') OR (kind = 'commit' AND ahead)
        OR (inside AND kind IN ('write', 'read'))
        OR (kind = 'published' AND (in_transaction OR (inside AND complete)))
    ) AS surely_since,
    min(since) FILTER (kind = 'commit') AS since,
    min(coalesce(until, least(next_stamp, stamp + 100000)))
        FILTER (kind IN ('commit', 'rollback', 'crash')) AS until,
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

CREATE TABLE undone (transaction UBIGINT, after BIGINT, at_id BIGINT);
