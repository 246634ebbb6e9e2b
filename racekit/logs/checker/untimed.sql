-- A file with no timestamps is its own clock, and its line numbers are the time. Containers'
-- lines are gathered in no dependable order, so each has a clock to itself.
UPDATE events
SET stamp = line, resolution = 0, took = if(kind = 'finish', took, NULL), zoned = NULL,
    host = hash('lines of', file, process), actor = hash(actor, file)
WHERE file IN (SELECT file FROM files WHERE untimed);

UPDATE events SET stamp = filled.stamp, zoned = filled.zoned, resolution = 1000000
FROM (
    SELECT
        file,
        line,
        coalesce(last_value(stamp IGNORE NULLS) OVER so_far, first_stamp) AS stamp,
        NOT zoneless AS zoned
    FROM events JOIN files USING (file)
    WHERE partly_timed AND NOT untimed
    WINDOW so_far AS (PARTITION BY file ORDER BY line)
) AS filled
WHERE events.stamp IS NULL AND events.file = filled.file AND events.line = filled.line;
