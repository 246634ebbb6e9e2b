-- Files with a timestamp on every line are merged by time. Any other file has only its own order.
-- A time with no zone cannot be compared with one that has a zone.
CREATE TABLE plain_ordered AS
WITH clocks AS (
    SELECT
        file,
        count(time) = count(*) AND min(zoned) = max(zoned) AS timed,
        if(timed, 'plain clock ' || max(zoned), 'plain lines ' || file) AS scope
    FROM plain_parsed
    GROUP BY file
)
SELECT
    * EXCLUDE (text),
    row_number() OVER (PARTITION BY scope ORDER BY if(timed, time, NULL), file, line) AS position,
    -- Rotated files may overlap.
    file > min(file) OVER (PARTITION BY scope, text) AS repeated
FROM plain_parsed JOIN clocks USING (file);

INSERT INTO repeats SELECT file, line FROM plain_ordered WHERE repeated;

DELETE FROM plain_ordered WHERE repeated;

DROP TABLE plain_parsed;
