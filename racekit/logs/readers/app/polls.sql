-- A row that is loaded with nothing to name a job, before any has started, was loaded by a request.
UPDATE events SET kind = NULL, job_key = NULL
WHERE kind = 'observed' AND job_guess = 'entity' AND job IS NULL
    AND EXISTS (FROM events WHERE kind = 'start' AND entity IS NOT NULL)
    AND NOT EXISTS (
        FROM events AS start
        WHERE start.kind = 'start' AND start.entity = events.entity AND start.file = events.file
            AND coalesce(start.stamp <= events.stamp, start.line < events.line)
    );
