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
