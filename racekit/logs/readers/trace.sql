-- racekit's own lines. Those with no `time` are a lab's trace, and the rest are the recorder's.

-- name: events
WITH parsed AS MATERIALIZED (
    SELECT line, try(json_transform(regexp_extract(text, '\{[^{]*"racekit":.*\}'), '{
        "racekit": "INTEGER", "event": "VARCHAR", "process": "VARCHAR", "seq": "BIGINT",
        "time": "VARCHAR", "host": "VARCHAR", "actor": "VARCHAR", "connection": "VARCHAR",
        "transaction": "VARCHAR", "savepoint": "VARCHAR", "table": "VARCHAR", "job": "VARCHAR",
        "job_id": "VARCHAR", "entity": "VARCHAR", "state": "VARCHAR", "effect": "VARCHAR",
        "expects": ["VARCHAR"], "outcome": "VARCHAR", "detail": "VARCHAR", "site": "VARCHAR",
        "took": "BIGINT", "locking": "BOOLEAN"
    }')) AS r
    FROM block
    WHERE contains(text, '"racekit"')
),
named AS (
    SELECT
        *,
        -- The lab has no clock: its order is its time.
        r.time IS NULL AS exact,
        hash(coalesce(r.process, '$file'), r.seq IS NULL) AS process
    FROM parsed
    WHERE r.racekit >= 1
)
SELECT
    line,
    -- An effect with no name only says that the job sent something, which counts as a write does.
    try_cast(if(r.event = 'effect' AND r.effect IS NULL AND NOT exact, 'write', r.event) AS kind) AS kind,
    r.took AS took,
    r.locking AS locking,
    if(exact, coalesce(r.seq, line), epoch_us(try_cast(r.time AS TIMESTAMPTZ))) AS stamp,
    true AS zoned,
    (NOT exact)::INTEGER AS resolution,
    if(exact, process, if(r.host IS NULL, NULL, hash(r.host))) AS host,
    process,
    r.seq AS seq,
    hash(process, coalesce(r.transaction, r.actor, r.connection)) AS actor,
    r.transaction IS NOT NULL AS in_transaction,
    true AS complete,
    exact,
    CASE
        WHEN r.job_id IS NOT NULL THEN if(exact, hash(process, r.job_id), hash(r.job_id))
        -- Some queues give a job no id, and an enqueue that raised may have none yet.
        WHEN NOT exact AND r.event IN ('published', 'enqueue-requested') THEN hash(process, r.seq)
    END AS job_key,
    r.job AS job,
    r.job_id AS job_id,
    coalesce(r.entity, noun(r."table") || '=') AS entity,
    r.state AS state,
    if(r.event = 'write' AND r.state = 'present', true, NULL) AS inserted,
    try_cast(r.outcome AS outcome) AS outcome,
    coalesce(r.savepoint, r.effect, CASE
        WHEN exact THEN NULL
        WHEN r.event = 'begin' THEN coalesce('at ' || r.site || coalesce(', by ' || r.detail, ''), r.detail)
        ELSE coalesce(r.site, r.detail)
    END) AS label,
    array_to_string(r.expects, chr(10)) AS expects,
    if(exact, coalesce(r.connection, r.actor), NULL) AS lane
FROM named

-- name: newer_version
SELECT line, try_cast(regexp_extract(text, '"racekit":\s*(\d+)', 1) AS INTEGER) AS version
FROM block
WHERE version > ?
ORDER BY line
LIMIT 1

-- name: notices
-- What the recorder says of itself: the jobs that it left out, and the libraries that it cannot see.
SELECT r.process, r.total, r.problems, r.unseen
FROM (
    SELECT try(json_transform(
        regexp_extract(text, '\{[^{]*"racekit":.*\}'),
        '{"event": "VARCHAR", "process": "VARCHAR", "total": "BIGINT", "problems": ["VARCHAR"],
        "unseen": ["VARCHAR"]}'
    )) AS r
    FROM block
    WHERE contains(text, '"dropped"') OR contains(text, '"problems"') OR contains(text, '"unseen"')
)
WHERE r.event IN ('dropped', 'setup');

-- name: safe_jobs
-- In the mode "unsafe", the recorder only counts the safe jobs.
SELECT r.process, r.seq, epoch_us(try_cast(r.time AS TIMESTAMPTZ)), r.jobs
FROM (
    SELECT try(json_transform(
        regexp_extract(text, '\{[^{]*"racekit":.*\}'),
        '{"event": "VARCHAR", "process": "VARCHAR", "seq": "BIGINT", "time": "VARCHAR", "jobs": "BIGINT"}'
    )) AS r
    FROM block
    WHERE contains(text, '"safe"')
)
WHERE r.event = 'safe' AND r.jobs > 0;

-- name: clash
SELECT min([file, line]), max([file, line])
FROM events
WHERE seq IS NOT NULL AND kind IS NOT NULL
GROUP BY process, seq
HAVING count(DISTINCT hash(kind, actor, job_key, entity, state, label)) > 1
LIMIT 1

-- name: processes
-- Each process as Rails' reader knows it, since the recorder writes through Rails' logger.
SELECT
    hash(host, source, nullif(regexp_extract(text, '^\w, \[[^\]#]*#([^\]]*)\]', 1), '')),
    min(line),
    bool_or(contains(text, '"dropped"') OR regexp_matches(text, '"problems":\s*\[\s*"'))
FROM block
WHERE contains(text, '"racekit":') AND contains(text, '"time":')
GROUP BY 1;

-- name: tests
SELECT line, r.function, r.caller, r.opened_by
FROM (
    SELECT line, try(json_transform(
        regexp_extract(text, '\{[^{]*"racekit":.*\}'),
        '{"test": "BOOLEAN", "function": "VARCHAR", "caller": "VARCHAR", "opened_by": "VARCHAR"}'
    )) AS r
    FROM block
    WHERE contains(text, '"test":')
)
WHERE r.test;

-- name: tables
CREATE TABLE recorded_processes (file INTEGER, process UBIGINT, line BIGINT, incomplete BOOLEAN);
CREATE TABLE recorded_tests (
    file INTEGER, line BIGINT, function VARCHAR, caller VARCHAR, opened_by VARCHAR
);
