SELECT min([file, line]), max([file, line])
FROM events
WHERE seq IS NOT NULL AND kind IS NOT NULL
GROUP BY process, seq
HAVING count(DISTINCT hash(kind, actor, job_key, entity, state, label)) > 1
LIMIT 1
