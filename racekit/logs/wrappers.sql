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

-- name: semantic_record
CASE WHEN contains(text, '"level_index":') THEN try(json_transform(text, '{
    "host": "VARCHAR", "timestamp": "VARCHAR", "pid": "VARCHAR", "thread": "VARCHAR",
    "name": "VARCHAR", "message": "VARCHAR", "duration_ms": "DOUBLE", "tags": ["VARCHAR"],
    "named_tags": {"request_id": "VARCHAR", "jid": "VARCHAR"},
    "exception": {"name": "VARCHAR", "message": "VARCHAR", "cause": {"name": "VARCHAR", "message": "VARCHAR"}},
    "payload": {
        "sql": "VARCHAR", "binds": {"id": "VARCHAR"}, "cached": "BOOLEAN",
        "method": "VARCHAR", "path": "VARCHAR", "status": "VARCHAR",
        "event_name": "VARCHAR", "provider_job_id": "VARCHAR", "arguments": "VARCHAR", "job": "JSON"
    }
}')) END

-- name: semantic_line
-- NULL for the application's own records, which are read as JSON.
CASE
    -- Sidekiq's threads share one name, so the job's id stands in for the thread's.
    WHEN parts.name = 'Sidekiq' OR parts.message = 'Job raised exception'
        OR (parts.message IN ('Start #perform', 'Completed #perform') AND parts.payload.status IS NULL)
    THEN concat(
        parts.timestamp, ' pid=', coalesce(parts.pid, '0'),
        ' tid=', coalesce(parts.named_tags.jid, parts.payload.job ->> 'jid', 'main'),
        ' class=' || nullif(parts.name, 'Sidekiq'), ' jid=' || parts.named_tags.jid,
        ' elapsed=' || parts.duration_ms / 1000, ' INFO: ',
        CASE parts.message
            WHEN 'Start #perform' THEN 'start'
            WHEN 'Completed #perform' THEN if(parts.exception.name IS NULL, 'done', 'fail')
            WHEN 'Job raised exception'
                THEN concat('{"context":"Job raised exception","job":', parts.payload.job, '}')
            ELSE parts.message
        END,
        if(parts.message = 'Completed #perform', ' ' || coalesce(
            parts.exception.cause.name || ': ' || parts.exception.cause.message,
            parts.exception.name || ': ' || parts.exception.message
        ), '')
    )
    WHEN parts.name IN ('ActiveRecord', 'ActionView', 'Rails', 'Rack')
        OR regexp_matches(parts.message, '^(Processing|Completed) #')
    THEN concat(
        'I, [', parts.timestamp, ' #', parts.pid, ']  INFO -- : ', '[' || parts.named_tags.request_id || '] ',
        regexp_replace(
            replace('[' || nullif(array_to_string(parts.tags, '] ['), '') || '] ', '[ActiveJob] ', ''),
            '\[[A-Z][\w:]*\] \[[0-9a-f-]{36}\] ', '[ActiveJob] \0'
        ),
        CASE
            WHEN parts.payload.sql IS NOT NULL THEN concat(
                if(parts.payload.cached, '  CACHE ', '  '), parts.message,
                printf(' (%.3fms)  ', parts.duration_ms), parts.payload.sql,
                '  [["id", ' || nullif(regexp_extract(parts.payload.binds.id, '^[\w-]+$'), '') || ']]'
            )
            WHEN parts.message = 'Started'
                THEN concat('Started ', parts.payload.method, ' "', parts.payload.path, '" for -')
            WHEN starts_with(parts.message, 'Completed #') THEN concat(
                'Completed ', coalesce(parts.payload.status, '500'), ' - in ', round(parts.duration_ms), 'ms'
            )
            WHEN starts_with(parts.message, 'Error performing ')
                THEN concat(parts.message, ': ', parts.exception.name, ' (', parts.exception.message, '):')
            WHEN parts.payload.event_name IN ('enqueue.active_job', 'enqueue_at.active_job', 'perform_start.active_job')
            THEN concat(
                parts.message,
                -- Rails marks a job that came from a queue with a time, and perform_now with none.
                if(
                    starts_with(parts.message, 'Performing ')
                        AND coalesce(parts.payload.provider_job_id, parts.named_tags.jid) IS NOT NULL,
                    ' enqueued at 0', ''
                ),
                ' with arguments: ' || nullif(regexp_replace(
                    regexp_replace(parts.payload.arguments, '^\[\s*|\s*\]$', '', 'g'), '\s+', ' ', 'g'
                ), '')
            )
            ELSE parts.message
        END
    )
END
