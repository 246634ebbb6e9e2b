-- Turns an application's records into events. Records of one shape, which is one event name with one
-- set of fields, all mean the same. So Python decides once for each shape, in `shape_meanings`.

-- name: records
CREATE OR REPLACE TEMP TABLE records AS
SELECT
    line, host, source, stamp, zoned, resolution, $fields,
    $event AS event,
    CASE WHEN whole THEN hash($event, $absences) END AS shape,
    least(strlen(text) // 8, 99)::UTINYINT AS size
FROM ($parsed);

-- name: first_lines
SELECT shape::VARCHAR, line, text
FROM block JOIN (
    SELECT shape, unnest(min(line, $most)) AS line FROM records WHERE shape IN ($shapes) GROUP BY shape
) USING (line)
ORDER BY line;

-- name: hold
CREATE TABLE $table AS
FROM block JOIN (SELECT line, shape FROM records WHERE shape IN ($shapes)) USING (line);

-- name: held_sample
SELECT arg_min(text, line) FROM $table GROUP BY shape ORDER BY min(line);

-- name: shape_meanings
CREATE OR REPLACE TEMP TABLE shape_meanings AS
SELECT unnest(json_transform(?, '[{
    "shape": "UBIGINT", "kind": "VARCHAR", "of_job": "BOOLEAN", "entity_field": "INTEGER",
    "prefix": "VARCHAR", "state_field": "INTEGER", "said_state": "VARCHAR",
    "said_outcome": "VARCHAR", "said_job": "VARCHAR", "said_label": "VARCHAR",
    "inserted": "BOOLEAN", "after_commit": "BOOLEAN", "deferrable_enqueue": "BOOLEAN",
    "inferred": "BOOLEAN", "stranger": "BOOLEAN"
}]'), recursive := true);

-- name: events
-- Each dollar name is the column that plays that role in this block, or NULL.
WITH named AS (
    SELECT
        line, stamp, zoned, resolution, source, meanings.*,
        $time AS clock,
        $job_id AS id,
        coalesce($job, said_job) AS job,
        $actor AS request,
        coalesce(CASE WHEN $host IS NOT NULL THEN hash($host) END, host) AS machine,
        $process AS pid,
        $thread AS thread,
        $state AS value,
        $reason AS reason,
        $savepoint AS savepoint_name,
        lower($found) IN ('false', '0') AS absent,
        lower($in_transaction) AS flag,
        CASE WHEN kind = 'finish' THEN lower(coalesce($outcome, $state)) END AS ending,
        try_cast(try_cast($duration_ms AS DOUBLE) * 1000 AS BIGINT) AS duration,
        CASE
            WHEN prefix <> '' THEN prefix || $entity
            WHEN entity_field IS NOT NULL THEN lower(regexp_replace($entity, '^(?:(\pL\w*)[:=/# ])?', '\1='))
            WHEN $entity_id IS NOT NULL THEN entity_of(noun($entity_type), $entity_id)
            ELSE '=' || $arguments
        END AS row_name
    FROM records JOIN (
        SELECT * REPLACE (kind::kind AS kind, said_outcome::outcome AS said_outcome) FROM shape_meanings
    ) AS meanings USING (shape)
)
SELECT
    line,
    kind,
    $stamps,
    CASE WHEN kind = 'finish' THEN duration END AS took,
    machine AS host,
    -- With no times, only the lines of one container are in order.
    if(clock IS NULL AND named.stamp IS NULL, source, NULL) AS process,
    CASE
        -- A worker may carry on its request's id, but it is not in that request's transaction.
        WHEN of_job THEN hash('job', coalesce(id, row_name))
        WHEN request IS NOT NULL THEN hash(request)
        WHEN $by_process THEN hash(machine, source, pid, thread)
        ELSE hash('row', row_name)
    END AS actor,
    CASE WHEN request IS NULL AND NOT of_job THEN
        if($by_process OR row_name IS NULL, 'process', 'entity')
    END AS actor_guess,
    CASE
        WHEN after_commit THEN false
        WHEN flag IS NULL OR kind NOT IN ('write', 'published') THEN NULL
        WHEN flag IN ('true', 'open', 'yes', 't', 'active') THEN true
        WHEN flag IN ('false', 'none', 'closed', 'no', 'f', 'committed') THEN false
        WHEN strlen(flag) = 1 THEN try_cast(flag AS INTEGER) > 0
    END AS in_transaction,
    CASE WHEN of_job OR kind IN ('published', 'enqueue-requested') THEN
        hash(coalesce(id, row_name))
    END AS job_key,
    job,
    CASE WHEN job_key IS NOT NULL THEN id END AS job_id,
    CASE WHEN job_key IS NOT NULL AND id IS NULL THEN 'entity' END AS job_guess,
    deferrable_enqueue,
    CASE WHEN kind IS NOT NULL OR stranger THEN row_name END AS entity,
    CASE
        WHEN said_state = 'missing' OR absent THEN 'missing'
        WHEN kind IN ('skip', 'finish', 'observed') AND says_not_found(reason) THEN 'missing'
        WHEN kind NOT IN ('write', 'observed', 'skip') THEN NULL
        WHEN value IN ('missing', 'not_found') THEN 'missing'
        ELSE coalesce('status=' || lower(value), said_state)
    END AS state,
    inserted,
    inferred,
    CASE
        WHEN said_outcome = 'done' AND ending IN ('failure', 'failed', 'error') THEN 'failed'
        WHEN said_outcome = 'done' AND ending IN ('retry', 'retrying') THEN 'retry'
        ELSE said_outcome
    END::outcome AS outcome,
    coalesce(said_label, savepoint_name, reason) AS label,
    -- Until `forget_strangers`, this marks an event that was not understood and may matter.
    CASE WHEN stranger THEN '?' || coalesce(id, '') END AS lane
FROM named

-- name: again
DELETE FROM events WHERE file = $file AND line IN (SELECT line FROM block);
INSERT INTO events BY NAME SELECT $file AS file, * FROM ($events
);

-- name: in_doubt
-- The jobs that would pass as safe, though an event that was not understood may say otherwise.
WITH strangers AS MATERIALIZED (
    SELECT actor, entity, nullif(lane[2:], '') AS id
    FROM events WHERE kind IS NULL AND starts_with(lane, '?')
),
enqueues AS (FROM events WHERE kind = 'published'),
unplaced AS (
    -- Nothing that was understood says whether the enqueue was in a transaction.
    SELECT job_key FROM enqueues
    WHERE in_transaction IS NULL
        AND (actor IN (SELECT actor FROM strangers WHERE id IS NULL)
            OR entity IN (SELECT entity FROM strangers WHERE id IS NULL))
        AND actor NOT IN (
            SELECT actor FROM events WHERE kind IN ('begin', 'write') AND actor IS NOT NULL
        )
    UNION
    -- No line of the job was understood.
    SELECT hash(id) FROM strangers
    WHERE id IS NOT NULL AND hash(id) NOT IN (SELECT job_key FROM events WHERE job_key IS NOT NULL)
)
SELECT count(*) FROM unplaced;

-- name: forget_strangers
UPDATE events SET lane = NULL, entity = NULL WHERE kind IS NULL AND starts_with(lane, '?');

-- name: named_states
-- `order_paid` wrote the state `paid` only if that is a state which jobs are seen to read.
UPDATE events SET state = label
WHERE kind = 'write' AND state IS NULL
    AND label IN (SELECT DISTINCT state FROM events WHERE kind = 'observed');

-- name: polls
-- A row that is loaded with nothing to name a job, before any has started, was loaded by a request.
UPDATE events SET kind = NULL, job_key = NULL
WHERE kind = 'observed' AND job_guess = 'entity' AND job IS NULL
    AND EXISTS (FROM events WHERE kind = 'start' AND entity IS NOT NULL)
    AND NOT EXISTS (
        FROM events AS start
        WHERE start.kind = 'start' AND start.entity = events.entity AND start.file = events.file
            AND coalesce(start.stamp <= events.stamp, start.line < events.line)
    );
