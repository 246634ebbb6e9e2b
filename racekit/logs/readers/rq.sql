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
