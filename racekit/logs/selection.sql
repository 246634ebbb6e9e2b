SELECT 1
FROM events
WHERE job_key IS NOT NULL
GROUP BY job_key
HAVING bool_or(zoned IS NULL OR stamp BETWEEN $since AND $until)
    AND (len($jobs::VARCHAR[]) = 0 OR bool_or(list_has_any(
        $jobs::VARCHAR[], [lower(job), lower(regexp_extract(job, '[^.:]*$')), lower(job_id)]
    )))
    AND (len($entities::VARCHAR[]) = 0 OR bool_or(list_has_any(
        $entities::VARCHAR[], list_append(string_split(lower(entity), '='), lower(entity))
    )))
LIMIT 1;
