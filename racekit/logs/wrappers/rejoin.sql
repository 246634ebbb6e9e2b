-- A container runtime splits a long line. The whole of it takes the number of its first part.
CREATE OR REPLACE TEMP TABLE fragments AS
WITH numbered AS (
    SELECT
        line, message, source, said_source, stream,
        count(*) FILTER (NOT partial) OVER (
            PARTITION BY source, said_source, stream ORDER BY line
            ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ) AS whole_lines_before
    FROM peeled WHERE message IS NOT NULL
)
SELECT min(line) AS first, list(line) AS lines, string_agg(message, '' ORDER BY line) AS whole
FROM numbered
GROUP BY source, said_source, stream, whole_lines_before
HAVING count(*) > 1;

UPDATE peeled SET message = whole FROM fragments WHERE line = first;
DELETE FROM peeled WHERE line IN (SELECT unnest(list_filter(lines, lambda n: n <> first)) FROM fragments);
