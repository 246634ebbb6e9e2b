-- Celery's and RQ's logs. Each has a query for its own lines, and they share the rest.

-- name: celery
WITH parsed AS (
    SELECT *, if(contains(text, 'ask'), regexp_extract(
        regexp_replace(as_text(text), 'Received task: (\S+\])', 'Task \1 received'),
        '(?s)^(.*?)\bTask (\S+)\[([^\]\s]+)\] (received|succeeded in|retry:|raised \w+:|INTERNAL ERROR:|ignored|[Rr]eject\w*)(.*)',
        ['prefix', 'job', 'id', 'verb', 'rest']
    ), NULL) AS r
    FROM block
)
SELECT
    line, text, host, source, stamp, zoned, resolution,
    coalesce(r.id <> '', false) OR regexp_matches(
        text, '(Connected to \w+://|mingle: |celery@\S+ ready|worker: \w+ shutdown|Events of group)'
    ) AS known,
    regexp_extract(r.prefix, stamp_pattern()) AS written,
    CASE WHEN r.verb = 'received' THEN 'received' WHEN outcome IS NOT NULL THEN 'finish' END AS kind,
    r.job AS job,
    r.id AS job_id,
    NULL::VARCHAR AS entity,
    -- Only a pool's child runs one job at a time.
    nullif(regexp_extract(r.prefix, '\w*PoolWorker-\d+'), '') AS slot,
    if(outcome = 'done', try_cast(regexp_extract(r.rest, '^ ([\d.e-]+)s', 1) AS DOUBLE), NULL)
        AS seconds,
    outcome,
    if(outcome <> 'done', trim(r.rest), NULL) AS error
FROM (
    SELECT *, CASE r.verb[:5]
        WHEN 'succe' THEN 'done' WHEN 'retry' THEN 'retry' WHEN 'raise' THEN 'raised'
        WHEN 'INTER' THEN 'raised'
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
        if(contains(text, ': Job OK ('), '', regexp_extract(
            as_text(text), '\bWorker \S+: \S+: (?:.* \()?([0-9a-f-]{36})\)?\s*$', 1
        )) AS described,
        regexp_extract(as_text(text), ': Job OK \(([\w:.-]+)\)', 1) AS done,
        regexp_extract(
            as_text(text), '[Jj]ob ([\w:.-]+?)\]?: exception raised while executing', 1
        ) AS failed,
        regexp_extract(
            as_text(text), 'Successfully completed .* in (\d+):(\d\d):([\d.]+)s on worker (\S+)',
            ['hours', 'minutes', 'seconds', 'worker']
        ) AS timed,
        regexp_extract(
            started['arguments'], '^(?:(\w+)=)?(?:UUID\()?''?(\d+|[0-9a-f-]{32,36})''?\)?(?:,|$)',
            ['name', 'key']
        ) AS argument
    FROM block
)
SELECT
    line, text, host, source, stamp, zoned, resolution,
    concat(started.id, done, failed, timed.worker) <> '' OR regexp_matches(
        text, '\bWorker (rq:worker:)?\S+: |\*\*\* Listening on |[Rr]esult is kept|Cleaning registries|Subscribing to channel'
    ) AS known,
    -- A date among the job's arguments is not the line's.
    regexp_extract(split_part(text, '(', 1), stamp_pattern()) AS written,
    CASE WHEN started.id || described <> '' THEN 'start' WHEN done || failed <> '' THEN 'finish' END AS kind,
    nullif(started.job, '') AS job,
    coalesce(nullif(started.id || done || failed, ''), nullif(described, '')) AS job_id,
    CASE WHEN argument.key <> '' THEN entity_of(
        if(argument.name IN ('id', 'pk'), '', noun(argument.name)), argument.key
    ) END AS entity,
    coalesce(
        nullif(timed.worker, ''), nullif(regexp_extract(text, '\bWorker (\S+): ', 1), '')
    ) AS slot,
    try_cast(timed.hours AS INTEGER) * 3600 + try_cast(timed.minutes AS INTEGER) * 60
        + try_cast(timed.seconds AS DOUBLE) AS seconds,
    CASE WHEN done <> '' THEN 'done' WHEN failed <> '' THEN 'failed' END AS outcome,
    NULL::VARCHAR AS error
FROM parsed

-- name: tracebacks
-- A worker's own lines, and the tracebacks that follow its failures.
WITH records AS MATERIALIZED ($records),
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
WITH failures AS (FROM $lines WHERE outcome <> 'done'),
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
        regexp_matches(
            replace(causes, 'TemplateDoesNotExist', ''),
            'DoesNotExist|NoResultFound|ObjectDeletedError|No \w+ matches the given query'
        ) AS not_found,
        regexp_extract(
            causes, '(\w+) match(?:ing query does not exist|es the given query)', 1
        ) AS model,
        -- RQ gives the duration on the line before, and the function only at the start.
        coalesce(seconds, lag(if(kind IS NULL, seconds, NULL)) OVER (
            PARTITION BY file, if(contains(slot, 'PoolWorker'), NULL, slot) ORDER BY line
        ), lag(if(kind IS NULL, seconds, NULL)) OVER (PARTITION BY file, source ORDER BY line)
            * if(slot IS NULL, 1, NULL)) AS lasted
    FROM $lines LEFT JOIN tracebacks USING (file, line)
    WHERE kind IS NOT NULL OR seconds IS NOT NULL
)
SELECT
    file, line, kind, stamp, zoned, resolution, host, job, job_id, outcome,
    if(outcome = 'done', try_cast(lasted * 1e6 AS BIGINT), NULL) AS took,
    if(slot IS NULL, NULL, hash(host, source, slot)) AS process,
    hash(job_id) AS job_key,
    if(not_found AND model <> '', noun(model) || '=', entity) AS entity,
    if(not_found, 'missing', NULL) AS state,
    coalesce(error, last_error)[:200] AS label
FROM described
WHERE kind IS NOT NULL;
