-- Django's SQL log: its lines, and then the whole queries that statements.sql reads.

-- name: lines
WITH parsed AS (
    SELECT
        *,
        regexp_extract(
            as_text(text), '(?s)^(.*?)\((\d+\.\d{3})\) (?:\d+ times: )?(.*)', ['prefix', 'seconds', 'rest']
        ) AS r,
        contains(text, '; args=') AS closes,
        r['seconds'] <> '' AND (
            closes OR regexp_matches(r['rest'], '(?i)^\s*($|--|/\*|SELECT|INSERT|UPDATE|DELETE|WITH)')
        ) AS opens
    FROM block
),
-- Raw SQL keeps its line breaks, and runs on to the line that has its arguments.
placed AS (
    SELECT
        *,
        NOT opens AND coalesce(
            last_value(if(opens OR closes, NOT closes, NULL) IGNORE NULLS) OVER earlier, line > 1
        ) AND coalesce(
            last_value(if(opens OR closes, NOT opens, NULL) IGNORE NULLS) OVER later,
            bool_or(opens) OVER earlier
        ) AS continues
    FROM parsed
    WINDOW
        earlier AS (PARTITION BY source ORDER BY line ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING),
        later AS (PARTITION BY source ORDER BY line DESC)
)
SELECT
    line, host, source, stamp, zoned, resolution, continues,
    regexp_extract(r.prefix, stamp_pattern()) AS written,
    -- Whatever the format, the words with digits in them tell one thread from another, once the
    -- time and the logging call's own line number are gone.
    regexp_extract_all(
        regexp_replace(
            regexp_replace(r.prefix, stamp_pattern(), ' '),
            '\d\d:\d\d:\d\d([.,]\d+)?|(\.py|utils|backends|debug_\w+|\bline(no)?)(:|=|, line |\(| L)\d+|\bline \d+',
            ' ', 'g'
        ),
        '[\w-]*\d[\w-]*|MainThread'
    ) AS writer,
    if(opens, r.seconds::DOUBLE, NULL) AS seconds,
    CASE WHEN opens THEN r.rest WHEN continues THEN text END AS message
FROM placed
WHERE opens OR continues OR regexp_matches(text, '\bdjango\.(request|server|db|utils|security)\b')

-- name: records
CREATE TEMP TABLE records AS
WITH whole AS ($whole_records)
SELECT
    file, line, stamp, zoned, resolution, host,
    -- The duration is rounded and the stamp cut down, so the statement may have begun earlier.
    (seconds * 1e6)::BIGINT + 500 AS took,
    false AS ahead,
    hash(host, source, writer) AS process,
    -- Each alias is a connection of its own.
    hash(process, coalesce(nullif(regexp_extract(message, '; alias=(\w+)', 1), ''), 'default')) AS actor,
    -- A pid alone is shared by threads, and a thread id alone repeats across processes.
    len(writer) < 2 AND NOT regexp_matches(writer::VARCHAR, 'PoolWorker|[0-9a-f-]{32}') AS shared,
    message[:strpos(message, '; args=') - 1] AS text,
    NULL::VARCHAR AS parameters,
    NULL::VARCHAR AS mishap
FROM whole
-- Without its arguments the line was cut short, perhaps in the middle of a key.
WHERE contains(message, '; args=')
-- A COMMIT that the database refuses is logged like any other, and then Django rolls back.
QUALIFY (
    NOT shared AND starts_with(message, 'COMMIT; ')
    AND lead(starts_with(message, 'ROLLBACK; ')) OVER (PARTITION BY actor, file ORDER BY stamp, line)
) IS NOT true;
