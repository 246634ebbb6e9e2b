-- Where lines have no times, their stamps only stand for their order.
SELECT number, min(start_lag)::BIGINT
FROM verdicts JOIN facts USING (job_key)
WHERE verdicts.kind IS NOT NULL AND committed AND NOT untimed AND start_lag IS NOT NULL
GROUP BY number;
