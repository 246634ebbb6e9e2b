-- Ties each job to one event, its anchor, which commits or is undone with the write that the job
-- needs. `basis` says how:
--   declared   a trace's enqueue names the row and the state
--   enclosing  it was enqueued inside a transaction, whose writes it is taken to need, or in Rails
--              just before the BEGIN of one that wrote its row
--   earlier    it was enqueued outside one, after the same actor wrote its row
--   later      it was enqueued outside one, before the same actor wrote its row
--   overlap    its enqueue is not logged, and another actor wrote its row before it began
CREATE TABLE links AS
WITH writes AS (FROM commit_outcomes WHERE kind = 'write'),
-- A trace names the state. The first write of it to commit is the one that counts.
declared AS (
    SELECT
        job.job_key,
        'declared' AS basis,
        coalesce(
            arg_min(w.id, [coalesce(if(w.committed, w.commit_id, NULL), 1e18), (NOT w.unfinished)::INTEGER, -w.id]),
            any_value(request.id)
        ) AS anchor_id
    FROM jobs AS job
    JOIN commit_outcomes AS request ON request.id = job.requested_id
    LEFT JOIN writes AS w
        ON w.process = request.process AND w.entity = request.entity AND w.state = request.state
    WHERE job.exact
    GROUP BY job.job_key
),
enqueues AS (
    SELECT job.job_key, job.entity, enqueue.id, enqueue.inside, enqueue.actor, enqueue.stamp,
        enqueue.deferrable_enqueue AND enqueue.complete AS lazy_begin
    FROM jobs AS job JOIN commit_outcomes AS enqueue ON enqueue.id = coalesce(published_id, requested_id)
    WHERE NOT job.exact
),
-- UPDATE, SAVEPOINT, enqueue, ROLLBACK TO, COMMIT: the enqueue's savepoint was undone, but no write
-- to the job's row. That job is no phantom, so its anchor is the write and not the enqueue.
spared AS (
    SELECT job.job_key, max(w.id) AS write_id
    FROM jobs AS job
    JOIN commit_outcomes AS enqueue ON enqueue.id = published_id AND enqueue.undone_id IS NOT NULL
    JOIN writes AS w ON w.transaction = enqueue.transaction AND w.id < enqueue.id
    WHERE alike(type_of(w.entity), type_of(job.entity))
        AND key_of(w.entity) IN (key_of(job.entity), if(type_of(job.entity) = '', NULL, ''))
    GROUP BY job.job_key
    HAVING bool_and(w.committed)
),
-- Rails sends BEGIN with a transaction's first statement, so an enqueue may be inside one that has
-- not shown yet. After an earlier write of the row, it is taken to be for that write.
before_begin AS (
    SELECT enqueue.job_key, min(w.id) AS write_id
    FROM enqueues AS enqueue
    JOIN writes AS w ON w.actor = enqueue.actor AND key_of(w.entity) = key_of(enqueue.entity)
    WHERE lazy_begin AND NOT enqueue.inside AND key_of(w.entity) <> ''
        AND alike(type_of(w.entity), type_of(enqueue.entity))
        -- With no request id, an earlier write may be another request's.
        AND (w.actor_guess IS NULL OR w.id > enqueue.id AND w.stamp - enqueue.stamp < 1000000)
    GROUP BY enqueue.job_key
    HAVING bool_and(coalesce(w.begin_id > enqueue.id, w.id > enqueue.id))
        AND bool_or(w.begin_id > enqueue.id)
),
enclosing AS (
    SELECT job_key, 'enclosing', coalesce(write_id, id)
    FROM enqueues LEFT JOIN spared USING (job_key)
    WHERE inside
    UNION ALL
    SELECT job_key, 'enclosing', write_id FROM before_begin
),
-- Enqueued outside: the same actor's write of the job's row, before the enqueue if there is one.
adjacent AS (
    SELECT
        enqueue.job_key,
        if(min(w.id) < any_value(enqueue.id), 'earlier', 'later'),
        coalesce(max(w.id) FILTER (w.id < enqueue.id), min(w.id))
    FROM enqueues AS enqueue
    JOIN writes AS w ON w.actor = enqueue.actor AND w.entity = enqueue.entity
    WHERE NOT enqueue.inside AND w.committed AND enqueue.job_key NOT IN (SELECT job_key FROM before_begin)
    GROUP BY enqueue.job_key
),
-- With no enqueue in the log: another actor's latest write of the job's row before the job began.
orphans AS (
    SELECT
        job_key, job.entity, job.not_found OR failed_unexplained AS not_found,
        min(line.stamp) AS stamp, list(line.actor) AS actors
    FROM jobs AS job JOIN candidate_events AS line USING (job_key)
    WHERE published_id IS NULL AND requested_id IS NULL AND line.zoned IS NOT NULL
    GROUP BY ALL
),
open_writes AS (FROM writes WHERE inside AND NOT exact),
-- An INSERT does not show the key that the database gave it, nor an UPDATE of many rows any key.
-- Of a table's such writes up to each moment, the one that ended last may still have been open.
keyless_writes AS (
    SELECT
        entity, stamp, coalesce(inserted, false) AS inserted,
        arg_max({'id': id, 'actor': actor}, [coalesce(until, stamp), id]) OVER so_far AS longest,
        max(coalesce(until, stamp)) OVER so_far AS until,
        max(id) FILTER (undone_id IS NOT NULL) OVER so_far AS undone,
        max(until) FILTER (undone_id IS NOT NULL) OVER so_far AS undone_until
    FROM open_writes
    WHERE key_of(entity) = ''
    WINDOW so_far AS (PARTITION BY entity, coalesce(inserted, false) ORDER BY stamp)
),
overlap AS (
    SELECT job_key, 'overlap', anchor_id FROM (
        SELECT orphan.job_key, CASE
            WHEN keyed.id IS NOT NULL THEN if(list_contains(actors, keyed.actor), NULL, keyed.id)
            WHEN list_contains(actors, keyless.longest.actor) THEN NULL
            WHEN keyless.until > orphan.stamp THEN keyless.longest.id
            WHEN not_found AND keyless.undone_until > orphan.stamp - 100000 THEN keyless.undone
        END AS anchor_id
        FROM orphans AS orphan
        ASOF LEFT JOIN open_writes AS keyed
            ON keyed.entity = orphan.entity AND orphan.stamp + 1000 >= keyed.stamp
        ASOF LEFT JOIN keyless_writes AS keyless ON keyless.entity = type_of(orphan.entity) || '='
            AND keyless.inserted = not_found AND orphan.stamp + 1000 >= keyless.stamp
    )
    WHERE anchor_id IS NOT NULL
)
FROM declared UNION ALL FROM enclosing UNION ALL FROM adjacent UNION ALL FROM overlap;

-- COMMIT, enqueue, BEGIN, UPDATE of the job's row. Rails logs the same whether the enqueue came
-- after the first transaction or at the top of the second. Any other transaction in between shows
-- that it was not in that second one.
CREATE TABLE next_writes AS
-- A job whose arguments name no row may need any that it reads, or any at all if no read is logged.
WITH job_rows AS (
    SELECT DISTINCT job.job_key, coalesce(job.entity, own.entity) AS entity
    FROM jobs AS job
    LEFT JOIN (FROM candidate_events WHERE kind = 'read') AS own USING (job_key)
)
SELECT job.job_key, max(w.id) AS write_id
FROM jobs AS job
JOIN job_rows AS job_row USING (job_key)
JOIN commit_outcomes AS enqueue ON enqueue.id = published_id
ASOF JOIN (FROM candidate_events WHERE kind = 'begin') AS opening
    ON opening.actor = enqueue.actor AND enqueue.id < opening.id
JOIN commit_outcomes AS w ON w.begin_id = opening.id AND w.kind = 'write'
WHERE enqueue.deferrable_enqueue AND enqueue.complete AND NOT enqueue.inside
    AND (job_row.entity IS NULL OR alike(type_of(w.entity), type_of(job_row.entity)) AND (
        key_of(w.entity) = key_of(job_row.entity)
        -- An UPDATE of many rows shows no key, so the job's row may be among them.
        OR key_of(w.entity) = '' AND w.inserted IS NOT true AND type_of(job_row.entity) <> ''
        OR key_of(job_row.entity) = ''
    ))
    -- With no request id, a write much later is another request's.
    AND (w.actor_guess IS NULL OR w.stamp - enqueue.stamp < 1000000)
GROUP BY job.job_key;

-- The rows that the anchor's transaction wrote, and that the job names or reads.
CREATE TABLE needs AS
WITH linked AS (
    SELECT link.*, anchor.transaction, anchor.undone_id AS anchor_undone, job.entity, job.argument
    FROM links AS link JOIN jobs AS job USING (job_key) JOIN commit_outcomes AS anchor ON anchor.id = anchor_id
    WHERE basis <> 'declared'
),
written AS (
    SELECT
        transaction,
        entity,
        undone_id IS NULL AS stands,
        list(DISTINCT state) FILTER (state IS NOT NULL) AS states,
        coalesce(bool_or(inserted), false) AS inserted,
        bool_and(inserted IS false) AS existed,
        max(id) AS write_id
    FROM commit_outcomes
    WHERE kind = 'write' AND entity IS NOT NULL
    GROUP BY ALL
),
named AS (
    SELECT DISTINCT job_key, entity FROM candidate_events
    WHERE job_key IN (SELECT job_key FROM linked) AND kind <> 'write' AND key_of(entity) <> ''
),
matched AS (
    SELECT job_key, w.*, true AS keyed, anchor_undone
    FROM linked JOIN named USING (job_key)
    JOIN written AS w ON w.transaction = linked.transaction AND key_of(w.entity) = key_of(named.entity)
    WHERE if(type_of(named.entity) = '', type_of(linked.entity) = '', alike(type_of(w.entity), type_of(named.entity)))
    UNION ALL
    SELECT job_key, w.* REPLACE (linked.entity AS entity), false, anchor_undone
    FROM linked JOIN written AS w USING (transaction)
    WHERE key_of(w.entity) = '' AND type_of(linked.entity) <> ''
        AND alike(type_of(w.entity), type_of(linked.entity))
)
SELECT job_key, entity, states, inserted, existed, write_id, keyed
FROM matched
WHERE stands OR anchor_undone IS NOT NULL
QUALIFY row_number() OVER (PARTITION BY job_key, entity ORDER BY keyed DESC, inserted DESC, write_id DESC) = 1
UNION ALL
SELECT link.job_key, request.entity, [request.state], false, false, anchor_id, true
FROM links AS link JOIN jobs USING (job_key) JOIN candidate_events AS request ON request.id = requested_id
WHERE basis = 'declared';
