-- What became of each write, enqueue and effect, and between which times it became visible.
CREATE TABLE fates AS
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
    -- The log has its end and not its beginning, so this may well have been inside.
    NOT inside AND in_transaction IS NULL AND begin_id IS NULL AND ending_id IS NOT NULL
        AND (complete OR writes = 0) AS before_orphan_ending,
    coalesce(one_file, true) OR seq IS NOT NULL AS one_file,
    writes,
    first_seq,
    last_seq
FROM steps AS step
JOIN transactions AS whole USING (transaction)
LEFT JOIN rolled_back USING (id)
WHERE kind IN ('write', 'enqueue-requested', 'published', 'effect');
