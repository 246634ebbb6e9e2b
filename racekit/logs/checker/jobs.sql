-- One row for each job: its own events, what became of its write, and how whole its log is.
CREATE TABLE jobs AS
WITH own_events AS (
    SELECT
        scope,
        job_key,
        coalesce(arg_min(job, position), 'unnamed job') AS job,
        arg_min(job_id, position) AS job_id,
        arg_min(
            struct_pack(
                position, file, line, actor, connection, entity, state, change, in_transaction,
                expects, ambiguous
            ),
            position
        ) FILTER (kind IN ('enqueue-requested', 'published') AND entity IS NOT NULL) AS enqueue,
        min(position) FILTER (kind = 'published') AS published_at,
        arg_min(struct_pack(actor, connection), position) FILTER (kind = 'start') AS first_runner,
        count(*) FILTER (kind = 'start') AS starts,
        bool_or(kind IN ('start', 'observed', 'skip', 'effect', 'finish')) AS ran,
        bool_or(kind = 'effect' AND transaction IS NULL) AS had_outside_effect,
        -- A job that returns after a skip has still skipped.
        arg_max(kind, position) FILTER (
            kind IN ('start', 'skip') OR (kind = 'finish' AND outcome <> 'done')
        ) = 'skip' AS ended_in_skip,
        arg_max(outcome, position) FILTER (kind = 'finish') AS last_outcome,
        arg_max(state, position) FILTER (kind = 'observed') AS last_observed,
        coalesce(bool_or(inferred), false) AS inferred
    FROM events
    WHERE job_key IS NOT NULL
    GROUP BY scope, job_key
),
own_fates AS (
    SELECT
        scope,
        job_key,
        min(undone_at) FILTER (kind = 'enqueue-requested') AS enqueue_undone_at,
        bool_or(kind = 'enqueue-requested' AND committed_at IS NOT NULL) AS enqueue_stands,
        bool_or(kind = 'enqueue-requested' AND unfinished) AS enqueue_unfinished,
        list(effect) FILTER (kind = 'effect' AND committed_at IS NOT NULL) AS counted_effects,
        bool_or(kind = 'effect' AND unfinished) AS effect_unfinished
    FROM fates
    WHERE kind <> 'write'
    GROUP BY scope, job_key
),
changes AS (
    SELECT
        scope,
        change,
        min(committed_at) AS committed_at,
        coalesce(min(position) FILTER (committed_at IS NOT NULL), min(position)) AS written_at,
        max(undone_at) AS write_undone_at,
        bool_or(unfinished) AS write_unfinished
    FROM fates
    WHERE kind = 'write'
    GROUP BY scope, change
),
scopes AS (
    SELECT
        scope,
        bool_and(numbered) AS numbered,
        max(position) FILTER (kind = 'end-of-run') AS ended_at,
        bool_and(numbered) AND min(position) > 1 AS head_cut,
        bool_and(numbered) AND max(position) - min(position) >= count(*) AS has_gap
    FROM events
    GROUP BY scope
)
SELECT
    own_events.*,
    own_fates.* EXCLUDE (scope, job_key),
    changes.* EXCLUDE (scope, change),
    scopes.* EXCLUDE (scope)
FROM own_events
JOIN scopes USING (scope)
LEFT JOIN own_fates USING (scope, job_key)
LEFT JOIN changes ON changes.scope = own_events.scope AND changes.change = own_events.enqueue.change;
