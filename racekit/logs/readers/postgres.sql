-- PostgreSQL's log: the lines of each destination, and then the whole queries that statements.sql reads.

-- name: stderr
WITH parsed AS (
    SELECT
        *,
        -- syslog numbers the lines of a record, and spells out the tab.
        regexp_extract(text, '^(?:\[\d+-\d+\] )?(?:\t|#011| {8})') AS indent,
        regexp_extract(
            if(indent = '', text, ''),
            '^(|.*?[\s:\]])(LOG|ERROR|FATAL|PANIC|WARNING|NOTICE|INFO|DEBUG|DETAIL|HINT|STATEMENT|CONTEXT|QUERY|LOCATION):(?:  |( (?:statement|duration|execute|[Pp]arameters)\b))(?:[0-9A-Z]{5}: )?(.*)',
            ['prefix', 'severity', 'squeezed', 'message']
        ) AS r,
        regexp_replace(r['prefix'], stamp_pattern(), '', 'g') AS unstamped
    FROM block
)
SELECT
    line, host, source, stamp, zoned, resolution,
    regexp_extract(r.prefix, stamp_pattern()) AS written,
    false AS csv,
    indent <> '' AS continues,
    coalesce(
        try_cast(regexp_extract(unstamped, '\[(\d+)\]', 1) AS UBIGINT),
        try_cast(regexp_extract(unstamped, '(?i)\b(?:pid|proc|process)[=: ]"?(\d+)', 1) AS UBIGINT),
        -- A session id ends with the pid in hexadecimal.
        try_cast('0x' || regexp_extract(unstamped, '\b[0-9a-f]{8}\.([0-9a-f]+)\b', 1) AS UBIGINT),
        if(written = '', source, NULL),
        try_cast(regexp_extract(unstamped, '.\[(\d+)-\d+\]', 1) AS UBIGINT),
        try_cast(regexp_extract(unstamped, '(?:^|[\s|,:])(\d+)(?:[\s|,:]|$)', 1) AS UBIGINT)
    ) AS pid,
    r.severity AS severity,
    if(continues, text[length(indent) + 1:], ltrim(r.squeezed) || r.message) AS message,
    NULL::VARCHAR AS detail,
    NULL::VARCHAR AS failed_statement
FROM parsed
QUALIFY r.severity <> '' OR (continues AND coalesce(
    last_value(if(continues, NULL, r.severity <> '') IGNORE NULLS)
        OVER (PARTITION BY source ORDER BY line),
    true
))

-- name: csv
WITH marked AS (
    SELECT
        *,
        NOT regexp_matches(text, '$record') AS continues,
        length(text) - length(replace(text, '"', '')) AS quotes
    FROM block
),
grouped AS (
    SELECT *, max(if(continues, NULL, line)) OVER (PARTITION BY source ORDER BY line) AS head
    FROM marked
)
SELECT
    line, host, source, stamp, zoned, resolution,
    if(continues, '', regexp_extract(text[:40], stamp_pattern())) AS written,
    true AS csv,
    continues,
    NULL::UBIGINT AS pid,
    NULL::VARCHAR AS severity,
    text AS message,
    NULL::VARCHAR AS detail,
    NULL::VARCHAR AS failed_statement
FROM grouped
-- A record goes on while a quote is open. What precedes the first one began in another block.
QUALIFY NOT continues OR head IS NULL
    OR (sum(quotes) OVER (PARTITION BY source, head ORDER BY line) - quotes) % 2 = 1

-- name: json
WITH parsed AS MATERIALIZED (
    SELECT * EXCLUDE (text), try(json_transform(text, '{
        "timestamp": "VARCHAR", "pid": "UBIGINT", "error_severity": "VARCHAR",
        "message": "VARCHAR", "detail": "VARCHAR", "statement": "VARCHAR"
    }')) AS r
    FROM block
    WHERE contains(text, '"error_severity"')
)
SELECT
    line, host, source, stamp, zoned, resolution,
    regexp_extract(r.timestamp, stamp_pattern()) AS written,
    false AS csv,
    false AS continues,
    r.pid AS pid,
    r.error_severity AS severity,
    r.message AS message,
    r.detail AS detail,
    r.statement AS failed_statement
FROM parsed
WHERE r.error_severity IS NOT NULL

-- name: records
CREATE OR REPLACE TEMP MACRO unquoted(cell) AS nullif(csv_text(cell), '');
CREATE OR REPLACE TEMP MACRO cells(record, mark) AS
    regexp_extract_all(record || mark, ' ?((?:"[^"]*")+|[^ "' || mark || '][^"' || mark || ']*|)' || mark, 1);

CREATE TEMP TABLE records AS
WITH whole AS ($whole_records),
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
