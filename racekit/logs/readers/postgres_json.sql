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
