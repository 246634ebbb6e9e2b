-- Rails' log: a block's lines as events, and then the corrections that need the whole log.

-- name: join_lines
-- A statement's later lines have no prefix. They are appended to its first.
UPDATE block SET text = text || if(ends_with(text, 'ms)'), '  ', ' ') || rest
FROM (
    SELECT min(line) - 1 AS head, string_agg(trim(text), ' ' ORDER BY line) AS rest
    FROM (
        SELECT line, text, line - row_number() OVER (ORDER BY line) AS run
        FROM block WHERE rails_continues(text)
    )
    GROUP BY run
)
WHERE line = head AND contains(text, 'ms)');

-- name: events
WITH bodies AS (
    SELECT
        line, host, source,
        stamp AS outer_stamp, zoned AS outer_zoned, resolution AS outer_resolution,
        -- Logger::Formatter: `I, [time #pid]  INFO -- program: `
        CASE WHEN rails_prefixed(text) THEN substr(text, 5, strpos(text, ']') - 5) END AS prefix,
        CASE WHEN rails_prefixed(text) THEN substr(text, strpos(text, ': ') + 2) ELSE text END AS body
    FROM block
    WHERE rails_prefixed(text) OR NOT rails_backtrace(text) OR starts_with(text, '[')
),
tagged AS (
    SELECT
        *,
        rails_before(prefix, ' #') AS time,
        regexp_extract(body, '^(?:\[[^\]]*\] )*') AS tags
    FROM bodies
),
lines AS (
    SELECT
        * EXCLUDE (body),
        $stamp_columns,
        hash(host, source, split_part(prefix, '#', 2)) AS process,
        substr(if(ends_with(body, ' '), rtrim(body), body), length(tags) + 1) AS message,
        strpos(tags, '[ActiveJob] ') AS job_tags,
        CASE WHEN job_tags = 0 THEN tags ELSE substr(tags, 1, job_tags - 1) END AS request_tags,
        -- The outermost job, since one that it calls with perform_now is a part of it.
        CASE WHEN job_tags > 0 THEN
            nullif(substr(string_split(substr(tags, job_tags), '] ')[3], 2), '')
        END AS running
    FROM tagged
),
$messages,
placed AS (
    SELECT
        *,
        CASE
            WHEN request_tags = '' THEN NULL
            WHEN length(request_tags) = 39 AND NOT contains(request_tags, '] [') THEN request_tags
            ELSE coalesce(
                nullif(regexp_extract(request_tags, '$request_id'), ''),
                -- An id of another shape. An address or a name is shared by many requests.
                nullif(regexp_extract(request_tags, '\[[\w=-]*\d[\w-]*\] '), '')
            )
        END AS request,
        coalesce(named_id, running) AS own_id,
        CASE
            -- Either a job inside another, or a job that enqueues itself again to retry.
            WHEN kind IN ('start', 'finish') THEN own_id = coalesce(running, named_id)
            WHEN kind = 'published' THEN coalesce(named_id <> running, true)
            ELSE true
        END AS counts,
        running IS NOT NULL AND called_directly IS NOT true AS by_job
    FROM messages
    WHERE prefix IS NOT NULL OR form IS NOT NULL OR job_tags > 0
        OR regexp_matches(tags, '$request_id') OR rails_continues(message)
)
SELECT
    line,
    CASE WHEN counts THEN kind END AS kind,
    coalesce(stamp, outer_stamp) AS stamp,
    if(stamp IS NULL, outer_zoned, zoned) AS zoned,
    if(stamp IS NULL, outer_resolution, resolution) AS resolution,
    -- A wrapper stamps a line when it gets to it, so a statement's beginning is unknown.
    if(stamp IS NULL AND form = 'sql', NULL, took) AS took,
    host,
    process,
    CASE WHEN by_job THEN hash(running) ELSE hash(process, request) END AS actor,
    CASE WHEN NOT by_job AND request IS NULL THEN 'process' END AS actor_guess,
    in_transaction,
    true AS complete,
    CASE
        WHEN form = 'bulk' THEN hash(actor, message, coalesce(stamp, outer_stamp, line))
        WHEN counts AND own_id IS NOT NULL AND kind NOT IN ('responded', 'never-defers') THEN hash(own_id)
    END AS job_key,
    job,
    CASE WHEN report IS NOT NULL THEN own_id END AS job_id,
    kind = 'published' AS deferrable_enqueue,
    client_may_defer,
    CASE WHEN kind = 'published' THEN adapter = 'Test' END AS test_queue,
    entity, state, inserted, locking, outcome,
    CASE
        WHEN called_directly THEN 'called directly'
        WHEN form = 'started' THEN split_part(message, '"', 2)
        ELSE label
    END AS label
FROM placed
UNION ALL BY NAME
SELECT line FROM block
WHERE NOT rails_prefixed(text) AND rails_backtrace(text) AND NOT starts_with(text, '[')

-- name: jobs
-- perform_now and the inline adapter: what such a job does, its caller does.
CREATE TABLE rails_direct AS
SELECT job_key, any_value(actor) AS actor, any_value(actor_guess) AS actor_guess
FROM events
WHERE kind = 'start' AND label = 'called directly'
    AND job_key NOT IN (SELECT job_key FROM events WHERE kind = 'published' AND job_key IS NOT NULL)
GROUP BY job_key;

UPDATE events
SET actor = caller.actor,
    actor_guess = caller.actor_guess,
    job_key = if(events.kind = 'published', events.job_key, NULL),
    kind = if(events.kind IN ('start', 'finish'), NULL, events.kind)
FROM rails_direct AS caller
WHERE events.actor = caller.job_key;

UPDATE events SET kind = NULL, job_key = NULL
WHERE kind IN ('start', 'finish') AND job_key IN (SELECT job_key FROM rails_direct);

UPDATE events SET label = NULL WHERE label = 'called directly';

-- After retry_on or discard_on, Rails logs the failed attempt as performed, and its retry as enqueued.
UPDATE events SET kind = NULL, job_key = NULL
FROM (
    SELECT file, line FROM events
    WHERE complete AND kind IN ('start', 'finish', 'published') AND job_key IN (
        SELECT job_key FROM events WHERE kind = 'finish' AND outcome <> 'done' AND complete
    )
    QUALIFY (kind = 'published' OR outcome = 'done') AND last_value(
        CASE WHEN kind = 'start' THEN false WHEN outcome <> 'done' THEN true END IGNORE NULLS
    ) OVER (PARTITION BY job_key, file, process ORDER BY stamp, line)
) AS echo
WHERE events.file = echo.file AND events.line = echo.line;

-- Before Rails 7, a GlobalID argument is loaded before the job's tags are set. The last read of
-- that row in the process is no earlier than the job's own.
UPDATE events SET job_key = loaded.job_key
FROM (
    SELECT read.file, read.line, start.job_key
    FROM (FROM events WHERE kind = 'start' AND complete AND entity NOT LIKE '=%') AS start
    ASOF JOIN (FROM events WHERE kind = 'read' AND actor_guess = 'process' AND job_key IS NULL) AS read
        ON read.process = start.process AND read.entity = start.entity AND read.file = start.file
            AND start.line > read.line
    WHERE start.stamp - read.stamp BETWEEN 0 AND 100000
) AS loaded
WHERE events.file = loaded.file AND events.line = loaded.line;

-- A tag that several requests share is no request id.
UPDATE events SET actor_guess = 'process'
WHERE actor IN (
    SELECT actor FROM events WHERE kind = 'responded' AND complete AND actor_guess IS NULL
    GROUP BY actor, file HAVING count(*) > 1 AND (min(stamp) = max(stamp)) IS NOT true
);

INSERT INTO rails_without_sql
SELECT file FROM events GROUP BY file
HAVING bool_or(deferrable_enqueue) AND NOT bool_or(kind IN ('begin', 'read', 'write', 'commit'));

-- name: nesting
CREATE TABLE rails_nesting AS
SELECT DISTINCT actor FROM (
    SELECT actor FROM events
    WHERE kind IN ('begin', 'commit', 'rollback') AND actor_guess IS NULL
        AND actor IN (SELECT actor FROM events WHERE deferrable_enqueue)
    QUALIFY kind = 'begin' AND lag(kind) OVER (PARTITION BY actor, file ORDER BY stamp, line) = 'begin'
);

-- name: without_sql
-- With no SQL, nothing shows whether a job's table is on the request's connection.
UPDATE events SET in_transaction = NULL
WHERE deferrable_enqueue AND NOT in_transaction AND file IN (FROM rails_without_sql);

-- And only the request's path says what a bare argument is: 1015 in /orders/1015/checkout.
UPDATE events SET entity = named.type || events.entity
FROM (
    SELECT
        enqueue.file,
        enqueue.line,
        string_split(rails_before(request.label, '?'), '/') AS path,
        noun(path[list_position(path, enqueue.entity[2:]) - 1]) AS type
    FROM events AS enqueue JOIN events AS request USING (file, actor)
    WHERE enqueue.deferrable_enqueue AND enqueue.entity LIKE '=%' AND enqueue.actor_guess IS NULL
        AND request.kind IS NULL AND request.label LIKE '/%' AND file IN (FROM rails_without_sql)
) AS named
WHERE events.file = named.file AND events.line = named.line AND named.type <> '';

-- name: second_database
-- A BEGIN inside a transaction is on another database's connection, which is an actor of its own.
CREATE TABLE rails_second AS
WITH moves AS (
    SELECT
        file, line, actor, kind, stamp, entity,
        CASE
            -- The same line, collected twice.
            WHEN resolution = 1 AND lag((kind, stamp)) OVER so_far = (kind, stamp) THEN 0
            WHEN kind = 'begin' THEN 1
            WHEN kind IN ('commit', 'rollback') THEN -1
            ELSE 0
        END AS step
    FROM events
    WHERE kind IS NOT NULL AND actor IN (FROM rails_nesting)
    WINDOW so_far AS (PARTITION BY actor, file ORDER BY stamp, line)
),
summed AS (
    SELECT *, sum(step) OVER (PARTITION BY actor, file ORDER BY stamp, line) AS total FROM moves
),
depths AS (
    SELECT
        *,
        -- A log can begin inside a transaction, so an ending may have no beginning.
        total - least(min(total) OVER so_far, 0) + (step < 0)::INTEGER AS depth,
        count(*) FILTER (step > 0) OVER so_far AS section
    FROM summed
    WINDOW so_far AS (PARTITION BY actor, file ORDER BY stamp, line)
)
SELECT file, line, actor, depth, kind, entity
FROM depths
WHERE depth > 1
-- An enqueue is inside both transactions, and goes with the one that wrote its row.
QUALIFY kind <> 'published' OR bool_or(kind = 'write') OVER (
    PARTITION BY actor, file, section, split_part(entity, '=', 2)
) AND entity IS NOT NULL;

-- A queue's table in another database does not commit with the write.
UPDATE events SET in_transaction = NULL
WHERE deferrable_enqueue AND NOT in_transaction AND actor IN (
    SELECT actor FROM rails_second
    WHERE kind = 'write' AND regexp_matches(entity, '^(solid_queue|good|delayed|que|queue_classic)_job=')
);

UPDATE events SET actor = hash(second.actor, second.depth)
FROM rails_second AS second
WHERE events.file = second.file AND events.line = second.line;

-- name: refused_commits
-- A COMMIT that the database refuses is logged like any other, and then Rails rolls back.
UPDATE events SET kind = NULL
FROM (
    SELECT file, line FROM events
    WHERE kind IS NOT NULL AND actor_guess IS NULL
        AND actor IN (SELECT actor FROM events WHERE kind = 'rollback')
        AND actor IN (SELECT actor FROM events WHERE deferrable_enqueue)
    WINDOW so_far AS (PARTITION BY actor, file ORDER BY stamp, line)
    QUALIFY kind = 'commit' AND lead(kind) OVER so_far = 'rollback'
        AND lead(stamp) OVER so_far > stamp AND lead(line) OVER so_far > line
) AS refused
WHERE events.file = refused.file AND events.line = refused.line;
