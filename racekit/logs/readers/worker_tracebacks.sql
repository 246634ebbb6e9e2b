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
