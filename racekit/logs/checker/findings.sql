-- A finding's evidence is its job's own events, its write, and what became of that write.
CREATE TABLE evidence AS
WITH found AS (FROM verdicts WHERE kind IS NOT NULL),
cited AS (
    SELECT number, id, culprit_id FROM found JOIN story USING (job_key)
    WHERE story.kind NOT IN ('read', 'write', 'begin', 'savepoint', 'release', 'commit')
    UNION
    SELECT number, unnest(context), culprit_id FROM found
)
SELECT number, culprit_id, story.* FROM cited JOIN story USING (id);

SELECT number, kind, certainty, job, job_id, entity, effect_lost, rescued, stamp, files, lines
FROM verdicts
JOIN (
    SELECT number, list(file ORDER BY id) AS files, list(line ORDER BY id) AS lines
    FROM evidence GROUP BY number
) USING (number)
ORDER BY number;
