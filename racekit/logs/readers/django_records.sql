CREATE TEMP TABLE records AS
WITH heads AS (FROM django_lines WHERE seconds IS NOT NULL),
rests AS (
    SELECT head.file, head.line, string_agg(more.message, chr(10) ORDER BY more.line) AS rest
    FROM (FROM django_lines WHERE continues) AS more
    ASOF JOIN heads AS head ON head.file = more.file
        AND head.source IS NOT DISTINCT FROM more.source AND more.line > head.line
    GROUP BY ALL
),
whole AS (
    SELECT *, concat_ws(chr(10), message, rest) AS text FROM heads LEFT JOIN rests USING (file, line)
)
SELECT
    file, line, stamp, zoned, resolution, host,
    -- The duration is rounded and the stamp cut down, so the statement may have begun earlier.
    (seconds * 1e6)::BIGINT + 500 AS took,
    false AS ahead,
    hash(host, source, writer) AS process,
    -- Each alias is a connection of its own.
    hash(process, coalesce(nullif(regexp_extract(text, '; alias=(\w+)', 1), ''), 'default')) AS actor,
    -- A pid alone is shared by threads, and a thread id alone repeats across processes.
    len(writer) < 2 AND NOT regexp_matches(writer::VARCHAR, 'PoolWorker|[0-9a-f-]{32}') AS shared,
    text[:strpos(text, '; args=') - 1] AS text,
    NULL::VARCHAR AS parameters,
    NULL::VARCHAR AS mishap
FROM whole
-- Without its arguments the line was cut short, perhaps in the middle of a key.
WHERE contains(whole.text, '; args=')
-- A COMMIT that the database refuses is logged like any other, and then Django rolls back.
QUALIFY (
    NOT shared AND starts_with(whole.text, 'COMMIT; ')
    AND lead(starts_with(whole.text, 'ROLLBACK; ')) OVER (PARTITION BY actor, file ORDER BY stamp, line)
) IS NOT true;
