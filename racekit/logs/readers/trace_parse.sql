CREATE TABLE trace AS
WITH parsed AS (
    SELECT file, line, try(json_transform(trim(text, chr(65279) || ' '), '{
        "racekit": "INTEGER", "event": "VARCHAR", "process": "VARCHAR", "seq": "BIGINT",
        "actor": "VARCHAR", "connection": "VARCHAR", "transaction": "VARCHAR",
        "savepoint": "VARCHAR", "table": "VARCHAR", "job": "VARCHAR", "job_id": "VARCHAR",
        "attempt": "INTEGER", "entity": "VARCHAR", "state": "VARCHAR", "effect": "VARCHAR",
        "expects": ["VARCHAR"], "outcome": "VARCHAR", "detail": "VARCHAR"
    }')) AS record
    FROM candidates
)
SELECT
    file,
    line,
    record.*,
    -- Line numbers and seq are different orders, so they never share a scope.
    CASE
        WHEN record.seq IS NULL THEN concat('trace lines ', file, ' ', record.process)
        ELSE coalesce('process ' || record.process, 'trace ' || file)
    END AS scope,
    coalesce(record.seq, line) AS position,
    hash(record) AS fingerprint
FROM parsed
WHERE record.racekit > $version OR (record.racekit >= 1 AND list_contains($kinds, record.event));
