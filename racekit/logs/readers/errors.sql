-- Errors that name no job id. Each is a job of its own, if its frames show that a job raised it.

-- name: events
WITH shaped AS (
    SELECT
        *,
        CASE
            WHEN regexp_matches(text, '^(\s|$)|:\d+:in ') THEN 'frame'
            WHEN regexp_matches(text, '^(Traceback \(most|Sucker Punch job error)') THEN 'head'
            WHEN regexp_matches(text, '^(During handling of|The above exception)') THEN 'chain'
            WHEN regexp_matches(text, '^[A-Za-z_][\w.:]*(: |$)|^[A-Z]\w*::[\w:]+ ') THEN 'error'
            ELSE 'other'
        END AS part
    FROM block
),
preceded AS (
    SELECT
        *,
        last_value(nullif(part, 'frame') IGNORE NULLS) OVER (
            PARTITION BY source ORDER BY line ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ) AS previous
    FROM shaped
),
-- Python prints the frames and then the error. Ruby and error trackers put the error first.
grouped AS (
    SELECT
        *,
        count(*) FILTER (CASE part
            WHEN 'head' THEN previous IS DISTINCT FROM 'chain'
            WHEN 'error' THEN previous IS DISTINCT FROM 'head'
            ELSE part = 'other'
        END) OVER (PARTITION BY source ORDER BY line) AS record
    FROM preceded
),
records AS (
    SELECT
        source,
        record,
        min(line) FILTER (part = 'error' AND (
            python_not_found(text) OR python_used_none(text)
            OR regexp_matches(text, 'RecordNotFound|DeserializationError.*Couldn''t find ')
        )) AS culprit,
        string_agg(text, chr(10) ORDER BY line) FILTER (part <> 'error') AS frames
    FROM grouped WHERE part <> 'other'
    GROUP BY ALL
    HAVING culprit IS NOT NULL AND regexp_matches(
        frames,
        'celery/app/trace\.py|/rq/job\.py|/dramatiq/(worker|actor)\.py|/huey/api\.py|Sucker Punch'
        || '|app/(jobs|workers|sidekiq)/|sidekiq/processor\.rb|active_job/execution\.rb'
    -- A request that calls a job's code directly is no job.
    ) AND NOT regexp_matches(frames, 'app/controllers/|action_controller/|django/core/handlers/')
),
named AS (
    SELECT
        *,
        regexp_extract(frames, 'app/(?:jobs|workers|sidekiq)/(?:\w+/)*(\w+)\.rb', 1) AS ruby_file,
        coalesce(
            nullif(regexp_extract(frames, 'job error for class: ''([\w:]+)', 1), ''),
            nullif(array_to_string(list_transform(
                string_split(ruby_file, '_'), lambda word: upper(word[1]) || word[2:]
            ), ''), ''),
            nullif(regexp_extract(frames, '/(?:tasks|jobs|actors)(?:/\w+)?\.py", line \d+, in (\w+)', 1), '')
        ) AS job
    FROM records
),
lines AS (
    SELECT
        *,
        regexp_extract(
            text, 'Couldn''t find ([A-Z][\w:]*)(?: with ''?id''?="?([\w-]+))?', ['type', 'key']
        ) AS row,
        row['type'] || python_model(text) AS model
    FROM grouped JOIN named ON named.source IS NOT DISTINCT FROM grouped.source AND named.record = grouped.record
    WHERE part <> 'other'
)
SELECT
    line, stamp, zoned, resolution, host, job,
    'finish' AS kind,
    'failed' AS outcome,
    'missing' AS state,
    hash('traceback', $file::INTEGER, line) AS job_key,
    true AS inferred,
    if(model = '', NULL, entity_of(noun(model), row.key)) AS entity,
    text[:200] AS label
FROM lines WHERE line = culprit
UNION ALL BY NAME
SELECT line FROM lines WHERE line <> culprit

-- name: repeats
-- In a file that tells of jobs' failures by itself, a traceback repeats one of them. So does one
-- that opens a file: rotation has parted it from its failure, at the end of another file.
WITH failures AS MATERIALIZED (
    FROM events WHERE kind = 'finish' AND state = 'missing' AND job_id IS NOT NULL
)
UPDATE events SET kind = NULL, job_key = NULL
WHERE job_key = hash('traceback', file, line) AND (
    file IN (SELECT file FROM failures)
    OR (file, line) IN (SELECT (file, min(line)) FROM events WHERE kind IS NOT NULL GROUP BY file)
    AND EXISTS (
        FROM failures
        WHERE coalesce(ends_with(failures.job, events.job), true)
            AND coalesce(failures.entity = events.entity, true)
            AND (failures.file, failures.line) IN (
                SELECT (file, max(line)) FROM events WHERE kind = 'finish' GROUP BY file
            )
    )
);
