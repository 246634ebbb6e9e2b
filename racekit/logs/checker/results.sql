-- What a report is made from. No verdict depends on these queries.

-- name: findings
-- A finding's evidence is its job's own events, its write, and what became of that write.
CREATE TABLE evidence AS
WITH found AS (FROM verdicts WHERE kind IS NOT NULL),
cited AS (
    SELECT number, id, culprit_id FROM found JOIN candidate_events USING (job_key)
    WHERE candidate_events.kind NOT IN ('read', 'write', 'begin', 'savepoint', 'release', 'commit')
    UNION
    SELECT number, unnest(context), culprit_id FROM found
)
SELECT number, culprit_id, candidate_events.* FROM cited JOIN candidate_events USING (id);

SELECT number, kind, certainty, job, job_id, entity, effect_lost, rescued, stamp, at_risk, needs,
    site, opened_at, files, lines, trace_id
FROM verdicts
LEFT JOIN (SELECT job_key, trace_id FROM traced_jobs) USING (job_key)
JOIN (
    SELECT
        number,
        -- Only the recorder names lines of source.
        arg_min(label, id) FILTER (kind = 'published' AND seq IS NOT NULL) AS site,
        arg_min(regexp_extract(label, '^at (.*?:\d+)(?:,|$)', 1), id)
            FILTER (kind = 'begin' AND seq IS NOT NULL) AS opened_at,
        list(file ORDER BY id) AS files,
        list(line ORDER BY id) AS lines
    FROM evidence GROUP BY number
) USING (number)
ORDER BY number;

-- name: moments
WITH shown AS (
    SELECT
        evidence.*,
        evidence.job_key = verdict.job_key AND evidence.kind NOT IN ('enqueue-requested', 'published')
            AS by_worker,
        trim(evidence.entity, '=') AS row
    FROM evidence JOIN verdicts AS verdict USING (number)
    WHERE number IN (SELECT unnest(?::BIGINT[]))
    -- A worker's log repeats what the application's log says of the same attempt.
    QUALIFY evidence.kind NOT IN ('start', 'finish') OR id = evidence.culprit_id OR file = first_value(file) OVER (
        PARTITION BY number, evidence.kind ORDER BY id = evidence.culprit_id DESC, file
    )
)
SELECT
    number,
    coalesce(lane, if(by_worker, 'worker', 'request')),
    kind::VARCHAR,
    CASE kind
        WHEN 'write' THEN concat_ws(' ', if(inserted, 'insert', 'write'), row, nullif(state, 'present'))
        WHEN 'read' THEN concat_ws(' ', 'read', row)
        WHEN 'observed' THEN concat_ws(' ', 'observed', row, state)
        WHEN 'enqueue-requested' THEN concat_ws(' ', 'enqueue', job)
        WHEN 'published' THEN concat_ws(' ', 'published', job, 'at ' || label)
        WHEN 'begin' THEN concat_ws(' ', 'begin', label)
        WHEN 'start' THEN concat_ws(' ', 'start', job)
        WHEN 'skip' THEN concat_ws(': ', 'skip', label)
        WHEN 'finish' THEN concat_ws(
            ' ', coalesce(outcome::VARCHAR, 'finish'), 'in ' || round(took / 1000, 1) || ' ms', label[:80]
        )
        ELSE concat_ws(' ', kind, label[:80])
    END,
    file,
    line,
    -- A duplicate has no one culprit: each repeat of an effect is.
    coalesce(
        id = culprit_id,
        kind = 'effect' AND row_number() OVER (PARTITION BY number, kind, label ORDER BY id) > 1
    )
FROM shown
ORDER BY number, id;

-- name: undecided
-- The undecided jobs that may have run ahead of a commit, each with its first line.
WITH open AS (
    SELECT job_key, doubt FROM ($doubts) WHERE at_risk
)
SELECT
    coalesce(min(job), 'unnamed job'),
    min(job_id),
    regexp_replace(
        arg_min(entity, [starts_with(entity, '=')::INTEGER, stamp])
            FILTER (kind NOT IN ('read', 'write') AND NOT ends_with(entity, '=')),
        '^=',
        'id='
    ),
    any_value(doubt),
    min(stamp) FILTER (zoned IS NOT NULL AND exact IS NOT true) AS first_stamp,
    arg_min([file, line], [stamp, file, line]) AS place,
    any_value(trace_id)
FROM open JOIN events USING (job_key)
LEFT JOIN (SELECT job_key, trace_id FROM traced_jobs) USING (job_key)
WHERE kind IS NOT NULL
GROUP BY job_key
ORDER BY first_stamp, place;

-- name: seen
SELECT
    -- Active Job's ids are UUIDs, and Sidekiq's own are shorter.
    bool_or(deferrable_enqueue OR length(job_id) = 36),
    bool_or(complete AND seq IS NULL AND job_key IS NULL AND kind IN ('begin', 'commit')),
    bool_or(kind = 'responded' AND actor_guess IS NULL),
    bool_or(seq IS NOT NULL AND NOT exact),
    bool_or(seq IS NOT NULL AND kind = 'published' AND regexp_matches(label, '\.(e?rb|rake):\d+$')),
    bool_or(length(job_id) = 24)
FROM events;

-- name: durations
SELECT job, histogram(floor(ln(greatest(duration, 1)) / ln(?))::INTEGER), any_value(fast_below)
FROM overview
JOIN speeds USING (class)
JOIN (SELECT DISTINCT job FROM events WHERE job IS NOT NULL) ON hash(job) = class
WHERE duration IS NOT NULL
GROUP BY job
ORDER BY job;

-- name: start_gaps
-- Where lines have no times, their stamps only stand for their order.
SELECT number, min(start_lag)::BIGINT
FROM verdicts JOIN facts USING (job_key)
WHERE verdicts.kind IS NOT NULL AND committed AND NOT untimed AND start_lag IS NOT NULL
GROUP BY number;

-- name: selected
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
