-- What each file can show, and whether its lines are in the order in which they were written.
CREATE TABLE files AS
SELECT
    file,
    count(stamp) = 0 AS untimed,
    count(stamp) < count(*) AS partly_timed,
    min(stamp) AS first_stamp,
    max(stamp) AS last_stamp,
    coalesce(bool_or(NOT zoned), false) AS zoneless,
    -- Exports from a log service are often newest first, or in no order at all.
    coalesce(nullif(corr(stamp, line), 'NaN'), 1) AS direction,
    bool_or(kind IN ('commit', 'rollback')) AS shows_endings,
    coalesce(bool_or(complete AND kind IN ('begin', 'write', 'read')), false) AS shows_statements
FROM events
WHERE kind IS NOT NULL
GROUP BY file;
