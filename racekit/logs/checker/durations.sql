SELECT job, histogram(floor(ln(greatest(duration, 1)) / ln(?))::INTEGER), any_value(fast_below)
FROM overview
JOIN speeds USING (class)
JOIN (SELECT DISTINCT job FROM events WHERE job IS NOT NULL) ON hash(job) = class
WHERE duration IS NOT NULL
GROUP BY job
ORDER BY job;
