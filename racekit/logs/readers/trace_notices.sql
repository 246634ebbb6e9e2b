-- What the recorder says of itself: the jobs that it left out, and the libraries that it cannot see.
SELECT r.process, r.total, r.problems
FROM (
    SELECT try(json_transform(
        regexp_extract(text, '\{[^{]*"racekit":.*\}'),
        '{"event": "VARCHAR", "process": "VARCHAR", "total": "BIGINT", "problems": ["VARCHAR"]}'
    )) AS r
    FROM block
    WHERE contains(text, '"dropped"') OR contains(text, '"problems"')
)
WHERE r.event IN ('dropped', 'setup');
