CREATE MACRO field(pairs, names) AS
    nullif(list_filter(pairs, lambda pair: list_contains(names, pair.key))[1].value, '');

CREATE TABLE plain_parsed AS
WITH cleaned AS (
    -- Colour codes, and the marks left by bad bytes and by joining files, carry no meaning.
    SELECT file, line, trim(regexp_replace(
        regexp_replace(text, '\x1b\[[0-9;]*m|[\x{feff}\x{fffd}\x{200b}\x00\x1a]', '', 'g'),
        '[\s\pZ]+', ' ', 'g'
    )) AS text
    FROM candidates
),
split AS (
    SELECT file, line, text, regexp_extract(
        text,
        '(?i)^((?:(?:\[[^\]]*\]:?|[-+\d]\S*|(?:ts|time|timestamp|level)=\S+|utc|[ap]m'
        || '|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|(?:debug|info|warn|warning|error):?) )*)'
        || '(\pL[^ =]*?):?(?: (\pL[\pL_ -]*))? ([\pL_][\pL\d_.]*=.*)$',
        ['prefix', 'actor', 'verb', 'pairs']
    ) AS part
    FROM cleaned
),
-- MATERIALIZED keeps the optimizer from copying the patterns into each filter that uses them.
paired AS MATERIALIZED (
    SELECT *, list_transform(
        regexp_extract_all(part.pairs, '[^ =,;]+=(?:"[^"]*"|[^ ,;]*)'),
        lambda pair: {
            'key': lower(split_part(pair, '=', 1)),
            'value': trim(pair[strpos(pair, '=') + 1:], '"')
        }
    ) AS pairs
    FROM split
),
fields AS MATERIALIZED (
    SELECT
        file, line, text,
        part.actor AS actor,
        regexp_replace(lower(part.verb), '[ -]', '_', 'g') AS verb,
        lower(field(pairs, ['transaction'])) AS said_transaction,
        field(pairs, ['job_id', 'jid', 'task_id']) AS job_id,
        field(pairs, ['status', 'state']) AS status,
        field(pairs, ['effect']) AS effect,
        field(pairs, ['reason', 'error']) AS detail,
        try_cast(field(pairs, ['attempt']) AS INTEGER) AS attempt,
        list_filter(pairs, lambda pair: pair.value <> '' AND NOT list_contains([
            'transaction', 'job_id', 'jid', 'task_id', 'status', 'state', 'effect', 'reason',
            'error', 'attempt', 'ts', 'time', 'timestamp', 'level', 'request_id', 'pid', 'host',
            'queue', 'duration'
        ], pair.key))[1] AS subject,
        regexp_extract(
            concat(part.prefix, ' ', field(pairs, ['ts', 'time', 'timestamp'])),
            '(\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?) ?(Z|UTC|[+-]\d\d(?::?\d\d)?)?',
            ['clock', 'zone']
        ) AS stamp
    FROM paired
    WHERE part.actor <> ''
),
classified AS (
    SELECT
        *,
        subject.key || '=' || subject.value AS entity,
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
        END AS kind
    FROM fields
)
SELECT
    file, line, text, kind, actor, job_id, attempt, entity, detail, in_transaction,
    kind NOT IN ('write', 'commit', 'rollback') AS of_job,
    CASE
        WHEN lower(status) IN ('missing', 'not_found') THEN 'missing'
        WHEN status IS NOT NULL THEN 'status=' || status
        WHEN kind = 'write' THEN 'present'
    END AS state,
    CASE WHEN kind = 'effect' THEN coalesce(effect, verb) END AS effect,
    CASE
        WHEN verb = 'retrying' THEN 'retry'
        WHEN verb IN ('failed', 'raised') THEN 'raised'
        WHEN kind = 'finish' THEN 'done'
    END AS outcome,
    stamp.zone <> '' AS zoned,
    try_cast(
        replace(stamp.clock, ',', '.') || if(stamp.zone IN ('', 'UTC'), 'Z', stamp.zone)
        AS TIMESTAMPTZ
    ) AS time
FROM classified
WHERE kind IS NOT NULL AND (entity IS NOT NULL OR (of_job AND job_id IS NOT NULL));
