INSERT INTO events BY NAME
SELECT
    file, line, scope, position, actor, connection, transaction, savepoint,
    job, job_id, attempt, entity, state, effect, expects, outcome,
    seq IS NOT NULL AS numbered,
    event AS kind,
    job_id AS job_key,
    CASE WHEN event IN ('write', 'enqueue-requested') THEN entity || chr(10) || state END AS change,
    coalesce(detail, "table") AS detail
FROM trace;

DROP TABLE trace;
