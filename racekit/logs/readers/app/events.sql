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
        SELECT * REPLACE (kind::kind AS kind, said_outcome::outcome AS said_outcome) FROM meanings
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
    CASE WHEN kind IS NOT NULL THEN row_name END AS entity,
    CASE
        WHEN said_state = 'missing' OR absent THEN 'missing'
        WHEN kind IN ('skip', 'finish', 'observed') AND says_not_found(reason) THEN 'missing'
        WHEN kind NOT IN ('write', 'observed', 'skip') THEN NULL
        WHEN value IN ('missing', 'not_found') THEN 'missing'
        ELSE coalesce('status=' || lower(value), said_state)
    END AS state,
    inserted,
    CASE
        WHEN said_outcome = 'done' AND ending IN ('failure', 'failed', 'error') THEN 'failed'
        WHEN said_outcome = 'done' AND ending IN ('retry', 'retrying') THEN 'retry'
        ELSE said_outcome
    END::outcome AS outcome,
    coalesce(said_label, savepoint_name, reason) AS label
FROM named
