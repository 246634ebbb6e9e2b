-- What the readers of Django's, PostgreSQL's and Python workers' logs share.

-- name: macros
CREATE OR REPLACE TEMP MACRO stamp_pattern() AS
    '(?:\d{4}[-/]\d\d[-/]\d\d[T _]|\d\d[-/ ][A-Z][a-z]{2}[-/ ]\d{4}[: ]|[A-Z][a-z]{2} +\d\d?,? (?:\d{4} )?)'
    || '\d\d:\d\d:\d\d(?:[.,]\d+)?(?: ?(?:Z|UTC|MSK|[A-Z]{2,3}T|[+-]\d\d(?::?\d\d)?)\b)?'
    || '|\b1\d{9}\.\d+';

CREATE OR REPLACE TEMP MACRO python_not_found(error) AS regexp_matches(
    replace(error, 'TemplateDoesNotExist', ''),
    'DoesNotExist|NoResultFound|ObjectDeletedError|No \w+ matches the given query|matching query does not exist'
);
-- What follows from a .first() or a session.get() that found nothing, and from much else.
CREATE OR REPLACE TEMP MACRO python_used_none(error) AS
    regexp_matches(error, 'NoneType\\?'' object has no attribute');
CREATE OR REPLACE TEMP MACRO python_model(error) AS
    regexp_extract(error, '(\w+) match(?:ing query does not exist|es the given query)', 1);

-- The row that a call's first argument names.
CREATE OR REPLACE TEMP MACRO python_argument(arguments) AS list_transform(
    [regexp_extract(
        arguments, '^(?:(\w+)=)?(?:UUID\()?''?(\d+|[0-9a-f-]{32,36})''?\)?(?:,|$)', ['name', 'key']
    )],
    lambda a: CASE WHEN a.key <> '' THEN entity_of(if(a.name IN ('id', 'pk'), '', noun(a.name)), a.key) END
)[1];

-- A JSON formatter's record, as a text formatter would have written it.
CREATE OR REPLACE TEMP MACRO as_text(text) AS CASE WHEN starts_with(text, '{') THEN coalesce(
    list_transform(
        [try(json_transform(text, '{
            "asctime": "VARCHAR", "timestamp": "VARCHAR", "@timestamp": "VARCHAR", "time": "VARCHAR",
            "created": "VARCHAR", "process": "VARCHAR", "pid": "VARCHAR", "processName": "VARCHAR",
            "thread": "VARCHAR", "threadName": "VARCHAR", "message": "VARCHAR", "msg": "VARCHAR",
            "event": "VARCHAR"
        }'))],
        lambda r: concat_ws(
            ' | ', coalesce(r.asctime, r.timestamp, r."@timestamp", r.time, r.created),
            r.process, r.pid, r.processName, r.thread, r.threadName
        ) || ' | ' || coalesce(r.message, r.msg, r.event)
    )[1],
    text
) ELSE text END;

-- name: rows
-- A line's own stamp is nearer to the event than its wrapper's.
SELECT
    $file AS file,
    claimed.* EXCLUDE (written, stamp, zoned, resolution),
    coalesce(own.stamp, claimed.stamp) AS stamp,
    if(own.stamp IS NULL, claimed.zoned, own.zoned) AS zoned,
    if(own.stamp IS NULL, claimed.resolution, own.resolution) AS resolution
FROM claimed
LEFT JOIN (SELECT line, $stamp_columns FROM claimed WHERE written <> '') AS own USING (line)

-- name: whole_records
-- The first line of each record, with the lines that continue it joined to its message.
WITH heads AS (FROM $lines WHERE $is_first),
rests AS (
    SELECT head.file, head.line, string_agg(more.message, chr(10) ORDER BY more.line) AS rest
    FROM (FROM $lines WHERE continues) AS more
    ASOF JOIN heads AS head ON head.file = more.file
        AND head.source IS NOT DISTINCT FROM more.source AND more.line > head.line
    GROUP BY ALL
)
SELECT * REPLACE (concat_ws(chr(10), message, rest) AS message)
FROM heads LEFT JOIN rests USING (file, line)
