CREATE MACRO type_of(entity) AS split_part(entity, '=', 1);
CREATE MACRO key_of(entity) AS entity[strpos(entity, '=') + 1:];
-- Whether two names can be one type, as a model's and its table's are.
CREATE MACRO alike(a, b) AS
    ends_with(replace(a, '_', ''), replace(b, '_', ''))
    OR ends_with(replace(b, '_', ''), replace(a, '_', ''));
-- `status=paid`, for an enum's `status=Status.paid` or `status=<Status.paid: 2>`.
CREATE MACRO enum_member(state) AS regexp_replace(state, '=<?\w+(?:\.|::)(\pL\w*)(?::.*>)?$', '=\1');

-- What each candidate job's own lines say.
CREATE TABLE jobs AS
WITH lines AS (
    SELECT
        *,
        type_of(entity) <> '' AND key_of(entity) <> '' AS names_row,
        -- The key that the job was given: from its enqueue if possible, and from its SQL at worst.
        first_value(key_of(entity)) OVER (
            PARTITION BY job_key
            ORDER BY
                kind IN ('read', 'write') OR coalesce(key_of(entity), '') = '',
                -- Statements were joined by time because the worker's log names no row.
                job_guess IS DISTINCT FROM 'time',
                kind NOT IN ('enqueue-requested', 'published'),
                id
        ) AS argument,
        count(*) FILTER (kind = 'start') OVER (PARTITION BY job_key, file, seq IS NULL) AS starts_in_file,
        -- As in Celery's log, where nothing but its end shows that a retry ran.
        NOT bool_or(kind IN ('start', 'skip', 'observed')) OVER (PARTITION BY job_key) AS only_ends,
        max(id) FILTER (kind = 'finish' AND outcome <> 'done') OVER (PARTITION BY job_key)
            AS last_failure
    FROM candidate_events
    WHERE job_key IN (FROM candidate_jobs)
)
SELECT
    job_key,
    coalesce(arg_min(job, [(kind <> 'published')::INTEGER, id]), 'unnamed job') AS job,
    arg_min(job_id, id) AS job_id,
    bool_or(exact) AS exact,
    any_value(process) FILTER (exact) AS trace,
    -- The recorder logs the real push, where a framework's line may come before it.
    arg_min(id, [(seq IS NULL)::INTEGER, id]) FILTER (kind = 'published') AS published_id,
    min(id) FILTER (kind = 'enqueue-requested') AS requested_id,
    -- An untimed line has its number for a stamp.
    coalesce(min(stamp) FILTER (zoned IS NOT NULL), min(stamp)) AS first_stamp,
    bool_and(zoned IS NULL OR exact) AS untimed,
    nullif(any_value(argument), '') AS argument,
    coalesce(
        arg_min(entity, [(kind NOT IN ('enqueue-requested', 'published'))::INTEGER, id])
            FILTER (names_row AND key_of(entity) = argument AND kind <> 'write'),
        '=' || nullif(any_value(argument), '')
    ) AS entity,
    max(starts_in_file) AS starts,
    coalesce(bool_or(kind NOT IN ('enqueue-requested', 'published')), false) AS ran,
    coalesce(bool_or(kind = 'skip'), false) AS skipped,
    coalesce(bool_or(state = 'missing' AND kind IN ('observed', 'skip', 'finish')), false)
        AS not_found,
    -- It raised, and no line says what, so it may well not have found its row.
    bool_or(kind = 'finish' AND outcome <> 'done') IS true
        AND count(label) FILTER (kind = 'finish' AND outcome <> 'done') = 0 AS failed_unexplained,
    coalesce(bool_or(test_queue), false) AS in_a_test,
    coalesce(bool_or(kind IN ('effect', 'write')), false) AS worked,
    coalesce(bool_or(kind = 'read'), false) AS shows_reads,
    coalesce(bool_or(kind = 'effect' AND NOT in_transaction), false) AS had_outside_effect,
    -- A job that returns after a skip has still skipped.
    coalesce(arg_max(kind = 'skip' OR state IS NOT DISTINCT FROM 'missing', id) FILTER (
        kind IN ('start', 'skip', 'observed') OR (kind = 'finish' AND (outcome <> 'done' OR only_ends))
    ), false) AS ended_empty_handed,
    -- Of two logs of one attempt, only one may say that the failure was final.
    CASE
        WHEN arg_max(outcome, id) FILTER (kind = 'finish') = 'failed' AND bool_or(outcome = 'raised')
            FILTER (kind = 'finish') THEN 'raised'
        ELSE arg_max(outcome, id) FILTER (kind = 'finish')
    END AS last_outcome,
    arg_max(state, id) FILTER (kind = 'observed') AS last_observed,
    coalesce(bool_or(kind = 'finish' AND outcome = 'done' AND id > last_failure), false)
        AS succeeded_on_retry,
    coalesce(bool_or(kind = 'enqueue-requested' AND outcome IS NOT NULL), false) AS refused,
    coalesce(bool_or(job_guess = 'time'), false) AS joined_by_time,
    job_key IN (FROM ambiguous) AS ambiguous,
    min(id) FILTER (kind = 'skip' OR (kind = 'finish' AND outcome <> 'done')) AS gave_up_id,
    max(id) FILTER (kind = 'finish') AS finish_id
FROM lines
GROUP BY job_key;
