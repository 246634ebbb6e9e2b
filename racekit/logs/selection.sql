-- Whether each job is one that the filters ask for: surely, or as far as the logs tell.
CREATE TABLE selected AS
WITH asked AS (
    SELECT $jobs::VARCHAR[] AS jobs, $entities::VARCHAR[] AS entities
),
lines AS (
    SELECT
        job_key, job, job_id, stamp, zoned, jobs, entities,
        lower(entity) AS entity,
        string_split(lower(entity), '=') AS halves
    FROM events, asked
    WHERE job_key IS NOT NULL
),
judged AS (
    SELECT
        job_key,
        coalesce(min(stamp) FILTER (zoned IS NOT NULL) BETWEEN $since AND $until, true) AS in_period,
        bool_or(len(jobs) = 0 OR list_has_any(
            jobs, [lower(job), lower(regexp_extract(job, '[^.:]*$')), lower(job_id)]
        )) AS same_job,
        count(job) = 0 AS unnamed,
        bool_or(len(entities) = 0 OR list_has_any(entities, list_append(halves, entity))) AS same_row,
        -- A bare key may be of any type, and a bare type may have any key.
        coalesce(bool_or(list_bool_or(list_transform(entities, lambda wanted: CASE
            WHEN halves[1] = '' THEN ends_with(wanted, entity) OR NOT regexp_matches(wanted, '[=\d]')
            WHEN halves[2] = '' THEN starts_with(wanted, entity) OR regexp_full_match(wanted, '[^=]*\d[^=]*')
            WHEN entity IS NOT NULL THEN false
        END))), true) AS maybe_same_row
    FROM lines
    GROUP BY job_key
)
SELECT job_key, same_job AND same_row AS surely
FROM judged
WHERE in_period AND (same_job OR unnamed) AND (same_row OR maybe_same_row);
