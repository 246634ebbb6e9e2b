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
