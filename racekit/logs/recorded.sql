-- Where the recorder and Rails both tell of a job, the recorder decides.

-- name: test_logs
-- Rails' own lines show the test's transaction, which is always rolled back. A job that a test runs
-- is on the test's connection, so its run shows no race.
UPDATE events SET kind = NULL, job_key = NULL
WHERE file IN (SELECT file FROM recorded_tests)
    AND (seq IS NULL OR (job_key IS NOT NULL AND kind NOT IN ('published', 'enqueue-requested')));

-- name: repeated
-- Rails' times are coarser, and its enqueue may be logged before a push that waits for the commit.
UPDATE events SET kind = NULL, job_key = NULL
FROM (
    SELECT job_key, bool_or(kind = 'published') AS enqueued, bool_or(kind = 'start') AS ran
    FROM events WHERE seq IS NOT NULL AND NOT exact GROUP BY job_key
) AS recorded
WHERE events.job_key = recorded.job_key AND complete AND seq IS NULL
    AND if(kind = 'published', enqueued, ran);

-- name: passed_over
-- Rails logs every enqueue, also one that it holds back and then drops. If the recorder was running
-- in that process and left nothing out, its silence says that the job was safe or never sent.
CREATE TABLE passed_over AS
SELECT DISTINCT job_key
FROM events
JOIN (
    SELECT file, process, min(line) AS first_line FROM recorded_processes
    GROUP BY ALL HAVING NOT bool_or(incomplete)
) USING (file, process)
WHERE deferrable_enqueue AND line > first_line AND job_key NOT IN (
    -- One that failed may have been hit in another way, as on a replica.
    SELECT job_key FROM events WHERE job_key IS NOT NULL AND (seq IS NOT NULL OR outcome <> 'done')
);

UPDATE events SET kind = NULL, job_key = NULL WHERE job_key IN (FROM passed_over);

SELECT count(*) FROM passed_over;
