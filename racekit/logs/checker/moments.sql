SELECT
    number,
    coalesce(connection, actor, first_value(coalesce(connection, actor, 'log')) OVER story),
    kind,
    CASE kind
        WHEN 'write' THEN concat_ws(' ', 'write', entity, state)
        WHEN 'observed' THEN concat_ws(' ', 'observed', entity, state)
        WHEN 'enqueue-requested' THEN concat_ws(' ', 'enqueue', job)
        WHEN 'published' THEN concat_ws(' ', 'published', job)
        WHEN 'start' THEN concat_ws(' ', 'start', job, 'attempt ' || nullif(attempt, 1))
        WHEN 'skip' THEN concat_ws(': ', 'skip', detail)
        ELSE concat_ws(' ', kind, savepoint, effect, outcome)
    END,
    file,
    line,
    -- A duplicate has no one culprit: each repeat of an effect is.
    coalesce(
        position = culprit_at,
        kind = 'effect' AND row_number() OVER (PARTITION BY number, kind, effect ORDER BY position) > 1
    )
FROM evidence
WHERE list_contains(?, number)
WINDOW story AS (PARTITION BY number ORDER BY position)
ORDER BY number, position;
