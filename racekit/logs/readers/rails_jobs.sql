-- perform_now and the inline adapter: what such a job does, its caller does.
CREATE TABLE rails_direct AS
SELECT job_key, any_value(actor) AS actor, any_value(actor_guess) AS actor_guess
FROM events
WHERE kind = 'start' AND label = 'called directly'
    AND job_key NOT IN (SELECT job_key FROM events WHERE kind = 'published' AND job_key IS NOT NULL)
GROUP BY job_key;

UPDATE events
SET actor = caller.actor,
    actor_guess = caller.actor_guess,
    job_key = if(events.kind = 'published', events.job_key, NULL),
    kind = if(events.kind IN ('start', 'finish'), NULL, events.kind)
FROM rails_direct AS caller
WHERE events.actor = caller.job_key;

UPDATE events SET kind = NULL, job_key = NULL
WHERE kind IN ('start', 'finish') AND job_key IN (SELECT job_key FROM rails_direct);

UPDATE events SET label = NULL WHERE label = 'called directly';

-- After retry_on or discard_on, Rails logs the failed attempt as performed, and its retry as enqueued.
UPDATE events SET kind = NULL, job_key = NULL
FROM (
    SELECT file, line FROM events
    WHERE complete AND kind IN ('start', 'finish', 'published') AND job_key IN (
        SELECT job_key FROM events WHERE kind = 'finish' AND outcome <> 'done' AND complete
    )
    QUALIFY (kind = 'published' OR outcome = 'done') AND last_value(
        CASE WHEN kind = 'start' THEN false WHEN outcome <> 'done' THEN true END IGNORE NULLS
    ) OVER (PARTITION BY job_key, file, process ORDER BY stamp, line)
) AS echo
WHERE events.file = echo.file AND events.line = echo.line;

-- Before Rails 7, a GlobalID argument is loaded before the job's tags are set. The last read of
-- that row in the process is no earlier than the job's own.
UPDATE events SET job_key = loaded.job_key
FROM (
    SELECT read.file, read.line, start.job_key
    FROM (FROM events WHERE kind = 'start' AND complete AND entity NOT LIKE '=%') AS start
    ASOF JOIN (FROM events WHERE kind = 'read' AND actor_guess = 'process' AND job_key IS NULL) AS read
        ON read.process = start.process AND read.entity = start.entity AND read.file = start.file
            AND start.line > read.line
    WHERE start.stamp - read.stamp BETWEEN 0 AND 100000
) AS loaded
WHERE events.file = loaded.file AND events.line = loaded.line;

-- A tag that several requests share is no request id.
UPDATE events SET actor_guess = 'process'
WHERE actor IN (
    SELECT actor FROM events WHERE kind = 'responded' AND complete AND actor_guess IS NULL
    GROUP BY actor, file HAVING count(*) > 1 AND (min(stamp) = max(stamp)) IS NOT true
);

INSERT INTO rails_without_sql
SELECT file FROM events GROUP BY file
HAVING bool_or(deferrable_enqueue) AND NOT bool_or(kind IN ('begin', 'read', 'write', 'commit'));
