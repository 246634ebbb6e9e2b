-- A finding's evidence is its job's own events, its write, and what became of that write.
CREATE TABLE evidence AS
WITH found AS (FROM verdicts WHERE kind IS NOT NULL),
cited AS (
    SELECT number, scope, position, culprit_at FROM found JOIN events USING (scope, job_key)
    UNION
    SELECT number, scope, unnest(context), culprit_at FROM found
)
SELECT number, culprit_at, events.* FROM cited JOIN events USING (scope, position);

SELECT number, kind, certainty, job, job_id, entity, effect_lost, sites
FROM verdicts
JOIN (
    SELECT number, list([file, line] ORDER BY position) AS sites FROM evidence GROUP BY number
) USING (number)
ORDER BY number;
