WITH shown AS (
    SELECT
        evidence.*,
        evidence.job_key = verdict.job_key AND evidence.kind NOT IN ('enqueue-requested', 'published')
            AS by_worker,
        trim(evidence.entity, '=') AS row
    FROM evidence JOIN verdicts AS verdict USING (number)
    WHERE list_contains(?, number)
    -- A worker's log repeats what the application's log says of the same attempt.
    QUALIFY evidence.kind NOT IN ('start', 'finish') OR id = evidence.culprit_id OR file = first_value(file) OVER (
        PARTITION BY number, evidence.kind ORDER BY id = evidence.culprit_id DESC, file
    )
)
SELECT
    number,
    coalesce(lane, if(by_worker, 'worker', 'request')),
    kind::VARCHAR,
    CASE kind
        WHEN 'write' THEN concat_ws(' ', if(inserted, 'insert', 'write'), row, nullif(state, 'present'))
        WHEN 'read' THEN concat_ws(' ', 'read', row)
        WHEN 'observed' THEN concat_ws(' ', 'observed', row, state)
        WHEN 'enqueue-requested' THEN concat_ws(' ', 'enqueue', job)
        WHEN 'published' THEN concat_ws(' ', 'published', job, 'at ' || label)
        WHEN 'begin' THEN concat_ws(' ', 'begin', label)
        WHEN 'start' THEN concat_ws(' ', 'start', job)
        WHEN 'skip' THEN concat_ws(': ', 'skip', label)
        WHEN 'finish' THEN concat_ws(
            ' ', coalesce(outcome::VARCHAR, 'finish'), 'in ' || round(took / 1000, 1) || ' ms', label[:80]
        )
        ELSE concat_ws(' ', kind, label[:80])
    END,
    file,
    line,
    -- A duplicate has no one culprit: each repeat of an effect is.
    coalesce(
        id = culprit_id,
        kind = 'effect' AND row_number() OVER (PARTITION BY number, kind, label ORDER BY id) > 1
    )
FROM shown
ORDER BY number, id;
