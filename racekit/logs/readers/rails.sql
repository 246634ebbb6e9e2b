WITH prefixed AS (
    SELECT
        line, text, host, source,
        stamp AS outer_stamp, zoned AS outer_zoned, resolution AS outer_resolution,
        -- Logger::Formatter: `I, [time #pid]  INFO -- program: `
        CASE WHEN regexp_matches(text, '^[DIWEFA], \[') THEN strpos(text, ' -- ') ELSE 0 END AS prefix_end
    FROM block
),
bodies AS (
    SELECT
        * EXCLUDE (text),
        CASE WHEN prefix_end > 0 THEN rails_before(text, ']') END AS prefix,
        CASE WHEN prefix_end = 0 THEN text ELSE coalesce(rails_after(text, ': '), '') END AS body
    FROM prefixed
    WHERE prefix_end > 0 OR starts_with(text, '[') OR NOT rails_backtrace(text)
),
tagged AS (
    SELECT
        *,
        substr(rails_before(prefix, ' #'), 5) AS time,
        regexp_extract(body, '^(?:\[[^\]]*\] )*') AS tags
    FROM bodies
),
lines AS (
    SELECT
        * EXCLUDE (body),
        $stamp_columns,
        hash(host, source, split_part(prefix, '#', 2)) AS process,
        substr(body, length(tags) + 1) AS message,
        rails_before(tags, '[ActiveJob] ') AS request_tags,
        -- The outermost job, since one that it calls with perform_now is a part of it.
        CASE WHEN contains(tags, '[ActiveJob] [') THEN
            nullif(rails_before(split_part(split_part(tags, '[ActiveJob] [', 2), '] [', 2), ']'), '')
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
    WHERE prefix IS NOT NULL OR form IS NOT NULL OR contains(tags, '[ActiveJob] ')
        OR regexp_matches(tags, '$request_id') OR regexp_matches(message, '$continuation')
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
    entity, state, inserted, locking, outcome,
    CASE
        WHEN called_directly THEN 'called directly'
        WHEN form = 'started' THEN split_part(message, '"', 2)
        ELSE label
    END AS label
FROM placed
UNION ALL BY NAME
SELECT line FROM block
WHERE rails_backtrace(text) AND NOT starts_with(text, '[')
    AND NOT (regexp_matches(text, '^[DIWEFA], \[') AND contains(text, ' -- '))
