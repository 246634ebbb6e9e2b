-- The logs of Python's workers. Each has a query for its own lines, and they share the rest.

-- name: celery
WITH parsed AS (
    SELECT *, if(contains(text, 'ask'), regexp_extract(
        regexp_replace(as_text(text), 'Received task: (\S+\])', 'Task \1 received'),
        '(?s)^(.*?)\bTask ([^\[\]]+)\[([^\]]+)\] (received|succeeded in|retry:|raised \w+:|INTERNAL ERROR:|ignored|[Rr]eject\w*)(.*)',
        ['prefix', 'job', 'id', 'verb', 'rest']
    ), NULL) AS r,
    -- What a task logs itself. Its own logger names it.
    if(r['id'] <> '', NULL, regexp_extract(
        text, '^(\[[^\]]*: [A-Z]+/[^\]]*\]) (?:(\S+)\[([^\]]+)\]: )?(.*)', ['prefix', 'job', 'id', 'message']
    )) AS own
    FROM block
)
SELECT
    line, text, host, source, stamp, zoned, resolution,
    coalesce(r.id <> '', false) OR regexp_matches(
        text, '(Connected to \w+://|mingle: |celery@\S+ ready|worker: \w+ shutdown|Events of group)'
    ) AS known,
    nullif(own.message, '') AS remark,
    regexp_extract(concat(r.prefix, own.prefix), stamp_pattern()) AS written,
    CASE WHEN r.verb = 'received' THEN 'received' WHEN outcome IS NOT NULL THEN 'finish' END AS kind,
    nullif(concat(r.job, own.job), '') AS job,
    nullif(concat(r.id, own.id), '') AS job_id,
    NULL::VARCHAR AS entity,
    -- Only a pool's child runs one job at a time.
    nullif(regexp_extract(concat(r.prefix, own.prefix), '\w*PoolWorker-\d+'), '') AS slot,
    if(outcome = 'done', try_cast(regexp_extract(r.rest, '^ ([\d.e-]+)s', 1) AS DOUBLE), NULL)
        AS seconds,
    outcome,
    if(outcome <> 'done', trim(r.rest), NULL) AS error
FROM (
    SELECT *, CASE r.verb[:5]
        WHEN 'succe' THEN 'done' WHEN 'retry' THEN 'retry' WHEN 'raise' THEN 'raised'
        WHEN 'INTER' THEN 'raised'
        WHEN 'rejec' THEN if(contains(r.rest, 'requeue=True'), 'retry', 'raised')
    END AS outcome
    FROM parsed
)

-- name: rq
WITH parsed AS (
    SELECT
        * REPLACE (as_text(text) AS text),
        regexp_extract(
            as_text(text), '\S: ([\w.<>]+)\((.*)\) \(([\w:.-]+)\)\s*$', ['job', 'arguments', 'id']
        ) AS started,
        -- A job with a description of its own, or with --disable-job-desc-logging.
        if(contains(text, ': Job OK ('), NULL, regexp_extract(
            as_text(text), '\bWorker \S+: \S+: (?:.* \(([\w:.-]+)\)|([0-9a-f-]{36}))\s*$', ['id', 'bare']
        )) AS description,
        if(started['id'] = '', concat(description['id'], description['bare']), '') AS described,
        regexp_extract(as_text(text), ': Job OK \(([\w:.-]+)\)', 1) AS done,
        regexp_extract(
            as_text(text), '[Jj]ob ([\w:.-]+?)\]?(?:: exception raised while executing| failed \(Work-horse| has exceeded maximum retry)', 1
        ) AS failed,
        regexp_extract(
            as_text(text), 'Successfully completed .* in (\d+):(\d\d):([\d.]+)s on worker (\S+)',
            ['hours', 'minutes', 'seconds', 'worker']
        ) AS timed
    FROM block
)
SELECT
    line, text, host, source, stamp, zoned, resolution,
    concat(started.id, done, failed, timed.worker) <> '' OR regexp_matches(
        text, '\bWorker (rq:worker:)?\S+: |\*\*\* Listening on |[Rr]esult is kept|Cleaning registries|Subscribing to channel|Work horse killed'
    ) AS known,
    NULL::VARCHAR AS remark,
    -- A date among the job's arguments is not the line's.
    regexp_extract(split_part(text, '(', 1), stamp_pattern()) AS written,
    CASE WHEN started.id || described <> '' THEN 'start' WHEN done || failed <> '' THEN 'finish' END AS kind,
    nullif(started.job || regexp_extract(text, 'raised while executing \(([\w.]+)\)', 1), '') AS job,
    coalesce(nullif(started.id || done || failed, ''), nullif(described, '')) AS job_id,
    python_argument(started.arguments) AS entity,
    coalesce(
        nullif(timed.worker, ''), nullif(regexp_extract(text, '\bWorker (\S+): ', 1), '')
    ) AS slot,
    try_cast(timed.hours AS INTEGER) * 3600 + try_cast(timed.minutes AS INTEGER) * 60
        + try_cast(timed.seconds AS DOUBLE) AS seconds,
    CASE WHEN done <> '' THEN 'done' WHEN failed <> '' THEN 'failed' END AS outcome,
    NULL::VARCHAR AS error
FROM parsed

-- name: dramatiq
WITH parsed AS (
    SELECT
        *,
        regexp_extract(
            text, '^(.*?)\[PID (\d+\] \[[^\]]*)\] \[([^\]]*)\] \[[A-Z]+\] (.*)',
            ['prefix', 'thread', 'logger', 'message']
        ) AS r,
        regexp_extract(
            r['message'],
            '^(Received|Failed to process) message ([^\s(]+)\((.*)\) with (?:id ''([^'']+)''|\w+ exception ?(\w*))',
            ['verb', 'job', 'arguments', 'id', 'error']
        ) AS call,
        regexp_extract(
            r['message'], '^(Retrying|Retries exceeded for|Aborting) message ''([^'']+)', ['verb', 'id']
        ) AS fate,
        try_cast(regexp_extract(r['message'], '^Completed after ([\d.]+)ms', 1) AS DOUBLE) / 1000 AS seconds
    FROM block
)
SELECT
    line, text, host, source, stamp, zoned, resolution,
    regexp_matches(r.logger, '^dramatiq\b') OR seconds IS NOT NULL
        OR starts_with(r.message, 'Received args=') AS known,
    nullif(r.message, '') AS remark,
    regexp_extract(r.prefix, stamp_pattern()) AS written,
    CASE WHEN call.verb = 'Received' THEN 'start' WHEN call.verb <> '' OR seconds IS NOT NULL THEN 'finish' END
        AS kind,
    nullif(call.job, '') AS job,
    nullif(call.id || fate.id, '') AS job_id,
    python_argument(call.arguments) AS entity,
    nullif(r.thread, '') AS slot,
    seconds,
    CASE
        WHEN seconds IS NOT NULL THEN 'done'
        WHEN call.verb = 'Failed to process' THEN 'failed'
        WHEN fate.verb <> '' THEN if(fate.verb = 'Retrying', 'retry', 'raised')
    END AS outcome,
    nullif(call.error, '') AS error
FROM parsed

-- name: huey
WITH parsed AS (
    SELECT
        *,
        regexp_extract(text, '^(.*?)\b[A-Z]+:huey[\w.]*:([\w-]+):(.*)', ['prefix', 'worker', 'message']) AS r,
        -- Django's handlers and --simple write the message with no such prefix.
        regexp_extract(
            text, '(Executing )?([A-Za-z_][\w.]*\.\w+): ([0-9a-f-]{36})(?:.* executed in ([\d.]+)s)?',
            ['begins', 'job', 'id', 'seconds']
        ) AS task,
        regexp_extract(text, 'Unhandled exception in task ([0-9a-f-]{36})', 1) AS failed,
        regexp_extract(text, 'Task ([0-9a-f-]{36}) raised RetryTask', 1) AS retried,
        regexp_extract(text, 'Requeueing ([0-9a-f-]{36}), \d+ retries', 1) AS requeued
    FROM block
)
SELECT
    line, text, host, source, stamp, zoned, resolution,
    concat(r.worker, task.begins, task.seconds, failed, retried, requeued) <> '' AS known,
    NULL::VARCHAR AS remark,
    regexp_extract(split_part(text, ' @', 1)[:60], stamp_pattern()) AS written,
    CASE WHEN task.begins <> '' THEN 'start' WHEN task.seconds || failed || retried <> '' THEN 'finish' END AS kind,
    nullif(task.job, '') AS job,
    coalesce(nullif(failed || retried || requeued, ''), nullif(task.id, '')) AS job_id,
    NULL::VARCHAR AS entity,
    nullif(r.worker, '') AS slot,
    try_cast(task.seconds AS DOUBLE) AS seconds,
    CASE WHEN task.seconds <> '' THEN 'done' WHEN failed <> '' THEN 'failed' WHEN retried || requeued <> '' THEN 'retry' END
        AS outcome,
    NULL::VARCHAR AS error
FROM parsed

-- name: endings
-- Dramatiq and Huey tell how an attempt ended over several lines of its thread, not all with its id.
CREATE OR REPLACE TABLE $lines AS
WITH steps AS (
    SELECT
        file, line,
        lead({'kind': kind, 'outcome': outcome, 'id': job_id}) OVER thread AS next,
        last_value(
            CASE WHEN kind = 'start' THEN {'id': job_id, 'job': job} WHEN kind IS NULL THEN {'id': NULL, 'job': NULL} END
            IGNORE NULLS
        ) OVER thread AS begun,
        -- Dramatiq logs the time that an actor took even if it raised.
        outcome = 'done' AND job_id IS NULL AND next['outcome'] = 'failed' AS superseded,
        outcome = 'failed' AND next['kind'] IS NULL AND next['id'] = coalesce(job_id, next['id']) AS settled
    FROM $lines
    WHERE kind IN ('start', 'finish') OR outcome IS NOT NULL
    WINDOW thread AS (PARTITION BY file, source, slot ORDER BY line)
)
SELECT own.* REPLACE (
    -- An end with no name at all belongs to a job that began before the log.
    if(superseded OR (outcome = 'done' AND job_id IS NULL AND begun.id IS NULL), NULL, kind) AS kind,
    if(kind = 'finish', coalesce(job_id, if(settled, next.id, NULL), begun.id), job_id) AS job_id,
    if(kind = 'finish' AND job_id IS NULL, coalesce(job, begun.job), job) AS job,
    CASE WHEN settled THEN next.outcome WHEN kind IS NOT NULL THEN outcome END AS outcome
)
FROM $lines AS own LEFT JOIN steps USING (file, line);

-- name: tracebacks
-- A worker's own lines, the errors that its jobs log, and the tracebacks that follow either.
WITH lines AS MATERIALIZED ($records),
remarks AS (
    SELECT
        *,
        -- Fields are left to the reader of applications' own events.
        CASE WHEN NOT known AND remark IS NOT NULL THEN NOT regexp_matches(remark, '^\{|(^|\s)\w+=\S+ \w+=') AND (
            python_not_found(remark) OR python_used_none(remark) OR regexp_matches(remark, '$no_such_row')
        ) END AS complains,
        NOT known AND remark IS NOT NULL AND NOT regexp_matches(remark, '^\{|\w=\S') AND starts_with(
            lead(text) OVER output, 'Traceback (most'
        -- The lines between the two may have gone to a reader already.
        ) AND (source IS NOT NULL OR lead(line) OVER output = line + 1) AS has_traceback
    FROM lines
    WINDOW output AS (PARTITION BY source ORDER BY line)
),
records AS (
    SELECT * EXCLUDE (remark, complains, has_traceback) REPLACE (
        known OR coalesce(complains OR has_traceback, false) AS known,
        if(complains OR has_traceback, 'observed', kind) AS kind,
        if(complains OR has_traceback, remark, error) AS error
    )
    FROM remarks
),
shaped AS (
    SELECT
        *,
        NOT known AND regexp_matches(
            text, '^[A-Za-z_][\w.<>]*(: |$)'
        ) AND starts_with(lag(text) OVER so_far, '  ') AS names_error,
        names_error OR (NOT known AND regexp_matches(
            text, '^(\s*$|  |Traceback \(most|During handling of|The above exception)'
        )) AS in_traceback
    FROM records
    WINDOW so_far AS (PARTITION BY source ORDER BY line)
)
SELECT * EXCLUDE (text, known, names_error, in_traceback)
    REPLACE (if(names_error, text, error) AS error)
FROM shaped
QUALIFY known OR (in_traceback AND coalesce(
    last_value(if(in_traceback, NULL, known) IGNORE NULLS) OVER (PARTITION BY source ORDER BY line),
    true
))

-- name: events
INSERT INTO events BY NAME
WITH failures AS (FROM $lines WHERE outcome <> 'done' OR kind = 'observed'),
-- The last exception of a chain is the one raised, but any of them may be the missing row.
tracebacks AS (
    SELECT
        failure.file,
        failure.line,
        arg_max(cause.error, cause.line) AS last_error,
        string_agg(cause.error, ' ' ORDER BY cause.line) AS errors
    FROM (FROM $lines WHERE kind IS NULL AND error IS NOT NULL) AS cause
    ASOF JOIN failures AS failure ON failure.file = cause.file
        AND failure.source IS NOT DISTINCT FROM cause.source AND cause.line > failure.line
    GROUP BY ALL
),
described AS (
    SELECT
        *,
        concat_ws(' ', error, errors) AS causes,
        python_not_found(causes) AND kind = 'finish' AS raised_not_found,
        -- A weaker sign: the job may have meant another row, or coped without it.
        causes <> '' AND NOT raised_not_found AND (
            python_not_found(causes) OR python_used_none(causes)
            OR (kind = 'observed' AND regexp_matches(error, '$no_such_row'))
        ) AS hinted,
        python_model(causes) AS model,
        -- RQ gives the duration on the line before, and the function only at the start.
        coalesce(seconds, lag(if(kind IS NULL, seconds, NULL)) OVER (
            PARTITION BY file, if(contains(slot, 'PoolWorker'), NULL, slot) ORDER BY line
        ), lag(if(kind IS NULL, seconds, NULL)) OVER (PARTITION BY file, source ORDER BY line)
            * if(slot IS NULL, 1, NULL)) AS lasted
    FROM $lines LEFT JOIN tracebacks USING (file, line)
    WHERE kind IS NOT NULL OR seconds IS NOT NULL
),
-- A job's own error with no id is that of the job which its process was running.
owners AS (
    SELECT
        file, line,
        coalesce(
            if(slot IS NULL, NULL, nullif(last_value(if(kind = 'observed', NULL, if(kind = 'finish', job_id, '')) IGNORE NULLS) OVER (
                PARTITION BY file, source, slot ORDER BY line DESC
            ), '')),
            -- Or of the only one that had arrived and not ended.
            if(
                sum(CASE kind WHEN 'finish' THEN -1 WHEN 'observed' THEN 0 ELSE 1 END) OVER so_far = 1
                    AND last_value(nullif(kind, 'observed') IGNORE NULLS) OVER so_far <> 'finish',
                last_value(if(kind = 'observed', NULL, job_id) IGNORE NULLS) OVER so_far,
                NULL
            )
        ) AS owner
    FROM $lines
    WHERE kind IS NOT NULL AND file IN (SELECT file FROM $lines WHERE kind = 'observed' AND job_id IS NULL)
    WINDOW so_far AS (PARTITION BY file, source ORDER BY line)
),
owned AS (
    SELECT
        *,
        coalesce(job_id, if(kind = 'observed', owner, NULL)) AS id,
        if(id IS NULL, hash(file, line), hash(id)) AS job_key,
        -- Where another log shows what the job read, a hint adds nothing.
        hinted AND job_key NOT IN (
            SELECT job_key FROM events WHERE kind IN ('read', 'observed') AND job_key IS NOT NULL
        ) AS guessed
    FROM described LEFT JOIN owners USING (file, line)
)
SELECT
    file, line, kind, stamp, zoned, resolution, host, job, id AS job_id, job_key, outcome,
    if(outcome = 'done', try_cast(lasted * 1e6 AS BIGINT), NULL) AS took,
    if(slot IS NULL, NULL, hash(host, source, slot)) AS process,
    guessed AS inferred,
    coalesce(entity, if(not_found AND model <> '', noun(model) || '=', NULL)) AS entity,
    if(not_found, 'missing', NULL) AS state,
    coalesce(error, last_error)[:200] AS label
FROM (SELECT *, raised_not_found OR guessed AS not_found FROM owned)
WHERE kind <> 'observed' OR not_found;
