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
