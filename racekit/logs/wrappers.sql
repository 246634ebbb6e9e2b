-- Takes one wrapper after another off the lines of `block`.

-- name: setup
CREATE TABLE wrapper_hosts (host UBIGINT);

-- Colour codes, and the marks left by bad bytes and by joining files, carry no meaning.
CREATE MACRO cleaned(text) AS CASE
    WHEN contains(text, chr(65279)) OR contains(text, chr(65533)) OR contains(text, chr(0))
        THEN regexp_replace(text, '\x1b\[[0-9;]*[mK]|[\x{feff}\x{fffd}\x00]', '', 'g')
    WHEN contains(text, chr(27)) THEN regexp_replace(text, '\x1b\[[0-9;]*[mK]', '', 'g')
    ELSE text
END;

-- journalctl gives a message that has control characters as a list of its bytes.
CREATE MACRO journal_text(message) AS CASE
    WHEN regexp_full_match(message, '\[\d+(,\d+)*\]') THEN try(decode(unhex(array_to_string(
        list_transform(message::INTEGER[], lambda byte: printf('%02x', byte)), ''
    )), 'ignore'))
    ELSE message
END;

-- name: clean
CREATE OR REPLACE TEMP TABLE block AS SELECT * REPLACE (cleaned(text) AS text) FROM block;

-- name: sample
SELECT text FROM block WHERE hash(line) % (SELECT 1 + count(*) // 120 FROM block) = 0;

-- name: rejoin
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

-- name: settle
-- An inner wrapper was nearer to the event, so its host and time replace an outer one's.
CREATE OR REPLACE TEMP TABLE block AS
WITH timed AS MATERIALIZED (
    SELECT
        * EXCLUDE (stamp, zoned, resolution),
        stamp AS outer_stamp, zoned AS outer_zoned, resolution AS outer_resolution,
        $stamp_columns
    FROM peeled
)
SELECT
    line,
    coalesce(replace(cleaned(rtrim(message, chr(13) || chr(10))), chr(10), ' '), text) AS text,
    if(message IS NULL OR said_host IS NULL, host, hash(said_host)) AS host,
    if(message IS NULL OR said_source IS NULL, source, hash(source, said_source)) AS source,
    if(message IS NULL OR stamp IS NULL, outer_stamp, stamp)::BIGINT AS stamp,
    if(message IS NULL OR timed.stamp IS NULL, outer_zoned, zoned)::BOOLEAN AS zoned,
    if(message IS NULL OR timed.stamp IS NULL, outer_resolution, resolution)::INTEGER AS resolution
FROM timed;

-- name: lone_host
-- The recorder numbers its lines, and names its own host.
UPDATE events SET host = NULL WHERE seq IS NULL AND host IN (FROM wrapper_hosts);
