CREATE OR REPLACE TEMP MACRO unquoted(cell) AS nullif(csv_text(cell), '');
CREATE OR REPLACE TEMP MACRO cells(record, mark) AS
    regexp_extract_all(record || mark, ' ?((?:"[^"]*")+|[^ "' || mark || '][^"' || mark || ']*|)' || mark, 1);

CREATE TEMP TABLE records AS
WITH heads AS (FROM postgres_lines WHERE NOT continues),
rests AS (
    SELECT head.file, head.line, string_agg(more.message, chr(10) ORDER BY more.line) AS rest
    FROM (FROM postgres_lines WHERE continues) AS more
    ASOF JOIN heads AS head ON head.file = more.file
        AND head.source IS NOT DISTINCT FROM more.source AND more.line > head.line
    GROUP BY ALL
),
whole AS (
    SELECT * REPLACE (concat_ws(chr(10), message, rest) AS message)
    FROM heads LEFT JOIN rests USING (file, line)
),
split AS MATERIALIZED (
    -- A spreadsheet may have saved it with another delimiter.
    SELECT *, CASE regexp_extract(message, '[,;\t]')
        WHEN ',' THEN cells(message, ',') WHEN ';' THEN cells(message, ';') ELSE cells(message, chr(9))
    END AS fields
    FROM whole WHERE csv
),
-- On stderr, the parameters and the statement that failed are lines of their own.
led AS (
    SELECT
        *,
        max(line) FILTER (
            severity NOT IN ('DETAIL', 'HINT', 'STATEMENT', 'CONTEXT', 'QUERY', 'LOCATION')
        ) OVER (PARTITION BY file, host, pid ORDER BY line) AS leader
    FROM whole WHERE NOT csv
),
additions AS (
    SELECT
        file,
        leader AS line,
        min(message) FILTER (severity = 'DETAIL') AS added_detail,
        min(message) FILTER (severity = 'STATEMENT') AS added_statement
    FROM led WHERE leader < led.line GROUP BY file, leader
),
entries AS (
    SELECT
        file, line, stamp, zoned, resolution, host, pid, severity, message,
        coalesce(detail, added_detail) AS detail,
        coalesce(failed_statement, added_statement) AS failed_statement
    FROM led LEFT JOIN additions USING (file, line) WHERE leader = line
    UNION ALL
    SELECT
        file, line, stamp, zoned, resolution, host, try_cast(unquoted(fields[4]) AS UBIGINT),
        unquoted(fields[12]), unquoted(fields[14]), unquoted(fields[15]), unquoted(fields[20])
    FROM split WHERE len(fields) >= 22
),
-- The same record may be in several destinations, to the second in one and finer in another.
distinct_entries AS (
    FROM entries
    QUALIFY file = min(file) OVER (PARTITION BY pid, stamp, message, detail)
        AND resolution IS NOT DISTINCT FROM
            min(resolution) OVER (PARTITION BY pid, stamp // 1000000, message, detail)
),
parsed AS (
    SELECT
        *,
        regexp_extract(
            message, '^(?:duration: ([\d.]+) ms +)?(?:statement|execute [^: ]+): ', 0
        ) AS opening,
        CASE
            WHEN severity = 'ERROR' THEN 'error'
            WHEN severity IN ('FATAL', 'PANIC') OR starts_with(message, 'disconnection: ')
                OR starts_with(message, 'unexpected EOF on client connection') THEN 'disconnect'
        END AS mishap
    FROM distinct_entries
)
SELECT
    file, line, stamp, zoned, resolution, host,
    (try_cast(regexp_extract(opening, '^duration: ([\d.]+)', 1) AS DOUBLE) * 1000)::BIGINT AS took,
    took IS NULL AND mishap IS NULL AS ahead,
    hash(host, pid) AS process,
    process AS actor,
    pid IS NULL AS shared,
    CASE
        WHEN mishap IS NOT NULL THEN coalesce(failed_statement, '')
        WHEN contains(message, ' AND CHAIN') THEN regexp_replace(
            message[length(opening) + 1:], '^(COMMIT|ROLLBACK) AND CHAIN', '\1; BEGIN'
        )
        ELSE message[length(opening) + 1:]
    END AS text,
    detail AS parameters,
    mishap
FROM parsed
WHERE opening <> '' OR mishap IS NOT NULL;
