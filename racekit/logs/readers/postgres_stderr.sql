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
