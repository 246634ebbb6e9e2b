INSERT INTO sidekiq_lines BY NAME
WITH candidates AS (
    SELECT
        line, host, source, text, starts_with(text, '{') AS is_json,
        stamp AS outer_stamp, zoned AS outer_zoned, resolution AS outer_resolution
    FROM block
    WHERE contains(text, ' tid=') OR contains(text, '"tid":')
),
parsed AS MATERIALIZED (
    SELECT
        *,
        CASE WHEN is_json THEN try(json_transform(text, '{
            "ts": "VARCHAR", "pid": "VARCHAR", "tid": "VARCHAR", "lvl": "VARCHAR", "msg": "VARCHAR",
            "ctx": {"class": "VARCHAR", "jid": "VARCHAR", "elapsed": "VARCHAR", "job": "JSON"}
        }')) END AS object,
        -- The level comes after the context until Sidekiq 8, and first from then on.
        CASE WHEN NOT is_json THEN regexp_extract(
            rails_before(text, ': '), '^(?:[A-Z]+ +)?(?:(\d[^=]*) )?pid=(\d+) tid=(\w+)(.*)',
            ['ts', 'pid', 'tid', 'context']
        ) END AS head
    FROM candidates
),
fields AS (
    SELECT
        line, host, outer_stamp, outer_zoned, outer_resolution,
        nullif(coalesce(object.ts, head.ts), '') AS time,
        hash(host, source, coalesce(object.pid, head.pid)) AS process,
        hash(process, coalesce(object.tid, head.tid)) AS actor,
        coalesce(object.ctx.class, rails_before(rails_after(head.context, ' class='), ' ')) AS class,
        coalesce(object.ctx.jid, rails_before(rails_after(head.context, ' jid='), ' ')) AS jid,
        coalesce(object.ctx.elapsed, rails_before(rails_after(head.context, ' elapsed='), ' ')) AS elapsed,
        regexp_replace(
            rtrim(coalesce(object.msg, rails_after(text, ': '), '')), '^(\[[^\]]*\] )+|\x1b\[[\d;]*m', '', 'g'
        ) AS message,
        -- The failed job's hash: a message of its own at first, and later the error's context.
        CASE WHEN contains(text, 'Job raised exception') THEN regexp_replace(
            coalesce(object.ctx.job::VARCHAR, object.msg, text), '" ?=> ?', '":', 'g'
        ) END AS payload
    FROM parsed
    WHERE head.tid <> '' OR (object.tid IS NOT NULL AND object.lvl IS NOT NULL AND object.msg IS NOT NULL)
),
lines AS (SELECT *, $stamp_columns FROM fields),
$messages,
failures AS (
    SELECT
        *,
        CASE WHEN payload IS NOT NULL THEN
            rails_argument(regexp_extract(payload, '"(?:arguments|args)":\[((?:[^{]|\{"[^j]).*)', 1))
        END AS argument,
        regexp_extract(payload, '"retry":(\w+)', 1) AS retries,
        coalesce(try_cast(regexp_extract(payload, '"retry_count":(\d+)', 1) AS INTEGER) + 1, 0) AS retried,
        form IS NULL AND jid IS NULL AND NOT starts_with(message, '{')
            AND regexp_matches(message, '^[A-Z][\w:]*: |\([A-Z][\w:]*\)(\n|$)') AS is_error,
        CASE WHEN is_error THEN rails_missing_row(message) END AS missing
    FROM messages
)
SELECT
    $file AS file,
    line, kind, host, process, actor, job, inserted, locking, in_transaction, called_directly,
    client_may_defer,
    coalesce(stamp, outer_stamp) AS stamp,
    if(stamp IS NULL, outer_zoned, zoned) AS zoned,
    if(stamp IS NULL, outer_resolution, resolution) AS resolution,
    CASE
        WHEN message IN ('start', 'done', 'fail') THEN message
        WHEN payload IS NOT NULL OR is_error THEN 'exception'
        WHEN regexp_matches(message, '^(Adding dead |Retries exhausted)') THEN 'dead'
        ELSE form::VARCHAR
    END AS form,
    coalesce(jid, nullif(regexp_extract(payload, '"jid":"(\w+)', 1), '')) AS jid,
    coalesce(
        class,
        nullif(regexp_extract(payload, '"wrapped":"([\w:]+)', 1), ''),
        nullif(regexp_extract(payload, '"class":"([\w:]+)', 1), '')
    ) AS class,
    coalesce(named_id, nullif(regexp_extract(payload, '"job_id":"([\w-]+)", ?"provider', 1), '')) AS job_id,
    coalesce(took, rails_micros(try_cast(elapsed AS DOUBLE) * 1000)) AS took,
    CASE
        WHEN missing IS NOT NULL THEN entity_of(noun(missing.type), missing.key)
        WHEN argument IS NOT NULL THEN entity_of(noun(argument.type), argument.key)
        ELSE entity
    END AS entity,
    if(is_error AND rails_not_found(message), 'missing', state) AS state,
    CASE
        WHEN retries <> '' THEN if(
            retried >= CASE retries WHEN 'true' THEN 25 WHEN 'false' THEN 0 ELSE try_cast(retries AS INTEGER) END,
            'raised',
            'retry'
        )
        ELSE outcome
    END AS outcome,
    if(is_error, rails_before(message, chr(10))[:200], label) AS label
FROM failures;
