WITH cleaned AS (
    -- Text that was pasted from a page or a terminal has other spaces, and invisible marks.
    SELECT * REPLACE (trim(regexp_replace(
        regexp_replace(text, '[\x{200b}\x1a]', '', 'g'),
        '[\s\pZ]+', ' ', 'g'
    )) AS text)
    FROM block
    WHERE contains(text, '=')
),
-- MATERIALIZED keeps the optimizer from copying the patterns into each filter that uses them.
split AS MATERIALIZED (
    SELECT * EXCLUDE (text), regexp_extract(
        text,
        '(?i)^((?:(?:\[[^\]]*\]:?|[-+\d]\S*|(?:ts|time|timestamp|level)=\S+|utc|[ap]m'
        || '|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|(?:debug|info|warn|warning|error):?) )*)'
        || '(\pL[^ =]*?):?(?: (\pL[\pL_ -]*))? ([\pL_][\pL\d_.]*=.*)$',
        ['prefix', 'name', 'verb', 'pairs']
    ) AS part
    FROM cleaned
),
paired AS MATERIALIZED (
    SELECT *, list_transform(
        regexp_extract_all(part.pairs, '[^ =,;]+=(?:"[^"]*"|[^ ,;]*)'),
        lambda pair: {
            'key': lower(split_part(pair, '=', 1)),
            'value': trim(pair[strpos(pair, '=') + 1:], '"')
        }
    ) AS pairs
    FROM split
    WHERE part.name <> ''
),
fields AS MATERIALIZED (
    SELECT
        line, host, source, stamp, zoned, resolution,
        part.name AS name,
        regexp_replace(lower(part.verb), '[ -]', '_', 'g') AS verb,
        lower(pair_value(pairs, ['transaction'])) AS said_transaction,
        pair_value(pairs, ['job_id', 'jid', 'task_id']) AS id,
        pair_value(pairs, ['status', 'state']) AS status,
        pair_value(pairs, ['effect']) AS effect,
        pair_value(pairs, ['reason', 'error']) AS detail,
        pair_value(pairs, ['host']) AS machine,
        list_filter(pairs, lambda pair: pair.value <> '' AND NOT list_contains([
            'transaction', 'job_id', 'jid', 'task_id', 'status', 'state', 'effect', 'reason',
            'error', 'attempt', 'ts', 'time', 'timestamp', 'level', 'request_id', 'pid', 'host',
            'queue', 'duration'
        ], pair.key))[1] AS subject,
        nullif(regexp_extract(
            concat(part.prefix, ' ', pair_value(pairs, ['ts', 'time', 'timestamp'])), '$iso'
        ), '') AS clock
    FROM paired
),
classified AS MATERIALIZED (
    SELECT
        *,
        regexp_replace(subject.key, '_id$', '') || '=' || subject.value AS entity,
        CASE
            WHEN said_transaction IN ('open', 'true') THEN true
            WHEN said_transaction IN ('none', 'closed', 'false') THEN false
        END AS in_transaction,
        CASE
            WHEN verb IN ('', 'wrote', 'updated', 'inserted', 'created')
                AND in_transaction IS NOT NULL THEN 'write'
            WHEN coalesce(nullif(verb, ''), said_transaction) IN ('committed', 'commit')
                THEN 'commit'
            WHEN coalesce(nullif(verb, ''), said_transaction)
                IN ('rolled_back', 'rolledback', 'rollback') THEN 'rollback'
            WHEN verb IN ('enqueued', 'published') THEN 'published'
            WHEN verb = 'started' THEN 'start'
            WHEN verb = 'observed' AND status IS NOT NULL THEN 'observed'
            WHEN verb = 'skipped' THEN 'skip'
            WHEN verb IN ('sent', 'delivered', 'effect') THEN 'effect'
            WHEN verb IN ('finished', 'completed', 'succeeded', 'done', 'failed', 'raised', 'retrying')
                THEN 'finish'
        END AS kind,
        kind NOT IN ('write', 'commit', 'rollback') AS of_job
    FROM fields
)
SELECT
    line,
    kind,
    $stamps,
    if(machine IS NULL, host, hash(machine)) AS host,
    -- With no times, only the lines of one container are in order.
    if(clock IS NULL AND classified.stamp IS NULL, source, NULL) AS process,
    if(of_job AND kind <> 'published', hash('job', coalesce(id, entity)), hash('row', entity)) AS actor,
    if(of_job AND kind <> 'published', NULL, 'entity') AS actor_guess,
    if(kind IN ('write', 'published'), in_transaction, NULL) AS in_transaction,
    if(of_job, hash(coalesce(id, entity)), NULL) AS job_key,
    if(of_job, name, NULL) AS job,
    if(of_job, id, NULL) AS job_id,
    if(of_job AND id IS NULL, 'entity', NULL) AS job_guess,
    entity,
    CASE
        WHEN kind = 'finish' AND says_not_found(detail) THEN 'missing'
        WHEN kind NOT IN ('write', 'observed', 'skip') THEN NULL
        WHEN lower(status) IN ('missing', 'not_found') THEN 'missing'
        WHEN status IS NOT NULL THEN 'status=' || status
        WHEN kind = 'write' AND verb <> 'updated' THEN 'present'
    END AS state,
    CASE
        WHEN kind <> 'write' OR verb = 'updated' THEN false
        WHEN verb IN ('inserted', 'created') OR status IS NULL THEN true
    END AS inserted,
    CASE
        WHEN verb = 'retrying' THEN 'retry'
        WHEN verb IN ('failed', 'raised') THEN 'raised'
        WHEN kind = 'finish' THEN 'done'
    END AS outcome,
    if(kind = 'effect', coalesce(effect, verb), detail) AS label
FROM classified
WHERE kind IS NOT NULL AND (entity IS NOT NULL OR (of_job AND id IS NOT NULL))
