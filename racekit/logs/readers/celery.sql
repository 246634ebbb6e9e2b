WITH parsed AS (
    SELECT *, if(contains(text, 'ask'), regexp_extract(
        regexp_replace(as_text(text), 'Received task: (\S+\])', 'Task \1 received'),
        '(?s)^(.*?)\bTask (\S+)\[([^\]\s]+)\] (received|succeeded in|retry:|raised \w+:|INTERNAL ERROR:|ignored|[Rr]eject\w*)(.*)',
        ['prefix', 'job', 'id', 'verb', 'rest']
    ), NULL) AS r
    FROM block
)
SELECT
    line, text, host, source, stamp, zoned, resolution,
    coalesce(r.id <> '', false) OR regexp_matches(
        text, '(Connected to \w+://|mingle: |celery@\S+ ready|worker: \w+ shutdown|Events of group)'
    ) AS known,
    regexp_extract(r.prefix, stamp_pattern()) AS written,
    CASE WHEN r.verb = 'received' THEN 'received' WHEN outcome IS NOT NULL THEN 'finish' END AS kind,
    r.job AS job,
    r.id AS job_id,
    NULL::VARCHAR AS entity,
    -- Only a pool's child runs one job at a time.
    nullif(regexp_extract(r.prefix, '\w*PoolWorker-\d+'), '') AS slot,
    if(outcome = 'done', try_cast(regexp_extract(r.rest, '^ ([\d.e-]+)s', 1) AS DOUBLE), NULL)
        AS seconds,
    outcome,
    if(outcome <> 'done', trim(r.rest), NULL) AS error
FROM (
    SELECT *, CASE r.verb[:5]
        WHEN 'succe' THEN 'done' WHEN 'retry' THEN 'retry' WHEN 'raise' THEN 'raised'
        WHEN 'INTER' THEN 'raised'
    END AS outcome
    FROM parsed
)
