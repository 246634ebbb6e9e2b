-- Holds the verdicts on spans to what their traces can bear. `traced_jobs` is described in schema.sql.

-- name: symptoms
-- Spans show whether a job did anything, which is a better sign than its speed.
INSERT INTO attributed BY NAME
SELECT job_key, gave_up AS cut_short FROM traced_jobs WHERE judged_by IS NOT NULL;

-- name: facts
-- A read after the commit clears a job only if no earlier read can be missing, and no clock can
-- have moved it there.
UPDATE facts SET maybe_saw_old = true
FROM traced_jobs AS traced
WHERE facts.job_key = traced.job_key AND committed AND ran AND (
    lossy OR NOT one_clock AND (symptom OR -coalesce(read_overlap, -start_lag) BETWEEN 0 AND clock_lead)
);

-- name: grades
CREATE MACRO at_most(ceiling, certainty) AS CASE
    WHEN certainty IS NULL OR ceiling IS NULL THEN NULL
    WHEN 'suspect' IN (ceiling, certainty) THEN 'suspect'
    WHEN 'likely' IN (ceiling, certainty) THEN 'likely'
    ELSE 'proven'
END;

UPDATE grades SET
    phantom = if(by_symptoms, if(maybe_undone, 'suspect', NULL), at_most(ceiling, phantom)),
    -- A job that misses a committed row may be looking for another, unless the keys say otherwise.
    stale = if(by_symptoms, NULL, at_most(if(same_row, ceiling, at_most(ceiling, 'suspect')), stale)),
    early = CASE
        WHEN by_symptoms THEN 'suspect'
        -- It did its work before a new row was there, so it read some other row of that table.
        WHEN NOT same_row AND NOT row_existed AND worked AND NOT symptom THEN NULL
        -- A job whose write's span is missing looks like one that gave up.
        WHEN lossy AND NOT surely_read_before THEN at_most('suspect', early)
        ELSE at_most(ceiling, at_most(proven_if(same_row AND one_clock AND surely_read_before), early))
    END,
    duplicate = NULL,
    latent = if(by_symptoms, NULL, at_most(ceiling, latent)),
    -- An enqueue inside a transaction is never safe for want of a span.
    doubt = coalesce(traced.doubt, if(judged_by IS NULL, NULL, grades.doubt), if(said_inside, 'no-write', NULL))
FROM (SELECT *, judged_by = 'symptoms' AS by_symptoms FROM traced_jobs WHERE NOT logs_decide) AS traced
JOIN facts USING (job_key)
WHERE grades.job_key = traced.job_key;

-- name: verdicts
UPDATE verdicts SET
    entity = traced.entity,
    at_risk = if(kind IS NULL AND traced.doubt IS NOT NULL, traced.at_risk, verdicts.at_risk),
    needs = CASE
        WHEN kind IS NULL OR NOT verdicts.at_risk OR (certainty = 'proven' AND kind <> 'latent') THEN NULL
        WHEN judged_by = 'symptoms' THEN if(traced.doubt = 'coarse-times', 'finer-times', 'commit-spans')
        WHEN lossy THEN 'all-spans'
        WHEN kind = 'early' AND NOT same_row THEN 'parameters'
        WHEN NOT one_clock AND (kind = 'early' OR (kind = 'latent' AND read_overlap <= 0)) THEN 'one-clock'
        ELSE needs
    END,
    context = list_append(context, culprit_id)
FROM traced_jobs AS traced JOIN (SELECT job_key, read_overlap FROM facts) USING (job_key)
WHERE verdicts.job_key = traced.job_key AND NOT logs_decide;

-- A timeline names the table where no span shows the key.
UPDATE candidate_events SET entity = split_part(entity, '?', 1) WHERE traced AND contains(entity, '=?');

-- name: rows
-- Filters, and the list of undecided jobs, go by the row that is reported.
UPDATE events SET entity = if(kind = 'published', traced.entity, NULL)
FROM traced_jobs AS traced
WHERE events.job_key = traced.job_key AND events.traced AND events.entity IS NOT NULL
    AND judged_by IS NOT NULL;
