-- Gives statements to the jobs that ran them, where no id says so. Times are in microseconds.

-- Each run of a job that the logs show no enqueue and no statement of, and when it can have run.
CREATE TABLE attempts AS
WITH lines AS (
    FROM events
    WHERE kind IN ('received', 'start', 'finish') AND resolution BETWEEN 1 AND 1000
        AND job_key NOT IN (
            SELECT job_key FROM events
            WHERE kind IN ('published', 'enqueue-requested', 'read', 'write') AND job_key IS NOT NULL
        )
    QUALIFY row_number() OVER (PARTITION BY job_key, kind, stamp ORDER BY file, line) = 1
),
numbered AS (
    SELECT
        *,
        row_number() OVER (PARTITION BY job_key, kind ORDER BY stamp) AS number,
        max(job) OVER (PARTITION BY job_key) AS class,
        max(nullif(split_part(entity, '=', 2), '')) OVER (PARTITION BY job_key) AS argument,
        if(process IS NULL, NULL, lag(stamp) OVER (PARTITION BY kind, file, process ORDER BY stamp))
            AS slot_freed
    FROM lines
),
arrivals AS (
    SELECT job_key, number, max(stamp) AS arrived, bool_or(kind = 'start') AS shows_start
    FROM numbered WHERE kind <> 'finish' GROUP BY ALL
)
SELECT
    row_number() OVER (ORDER BY stamp, job_key) AS attempt,
    job_key, class, argument, outcome,
    coalesce(process, 0) AS slot,
    took IS NOT NULL AS measured,
    -- The last line may be written some time after the stopwatch was read.
    greatest(
        if(shows_start AND arrived <= stamp, NULL, stamp - coalesce(took + 7000, 500000)),
        if(arrived <= stamp, arrived - 2000, NULL),
        if(slot_freed < stamp, slot_freed + resolution, NULL)
    ) AS since,
    stamp + 999 AS until
FROM numbered LEFT JOIN arrivals USING (job_key, number)
WHERE kind = 'finish';

-- Each actor that read a row during an attempt. These are tables and not one query, because the
-- planner takes them for tiny and then runs each ASOF join as a nested loop.
CREATE TABLE candidates AS
WITH first_reads AS (
    -- A job loads its row early, which also keeps a long job from meeting the whole log.
    SELECT attempt, actor, arg_min(entity, place) AS entity, min(place) AS read_place
    FROM (
        SELECT *, unnest(range(since // 50000, least(until, since + 1000000) // 50000 + 1)) AS tick
        FROM attempts
    )
    JOIN (
        SELECT *, stamp // 50000 AS tick FROM statements WHERE kind = 'read' AND NOT ends_with(entity, '=')
    ) USING (tick)
    WHERE stamp BETWEEN since AND until AND coalesce(split_part(entity, '=', 2) = argument, true)
    GROUP BY ALL
)
FROM first_reads JOIN attempts USING (attempt);

-- A worker's connection is silent between its slot's jobs, and a web server's is not.
CREATE TABLE votes AS
WITH busy AS (
    SELECT
        slot, since,
        max(until) OVER (PARTITION BY slot ORDER BY since) AS until,
        max(until) OVER (PARTITION BY slot) AS last_until
    FROM attempts
),
sampled AS (
    SELECT actor, stamp FROM statements WHERE kind <> 'read' OR entity IS NOT NULL
    QUALIFY row_number() OVER (PARTITION BY actor ORDER BY hash(stamp)) <= 100
)
SELECT pair.actor, pair.slot, avg((stamp <= busy.until)::INTEGER) AS share
FROM (SELECT DISTINCT actor, slot FROM candidates) AS pair
JOIN sampled USING (actor)
ASOF JOIN busy ON busy.slot = pair.slot AND stamp >= busy.since
WHERE stamp <= last_until
GROUP BY ALL;

-- Each actor that can have run an attempt, and by how much its burst of statements misses the ends.
CREATE TABLE fits AS
WITH bursts AS (
    SELECT
        candidate.*,
        opening.place AS first_place,
        closing.place AS last_place,
        candidate.until - closing.stamp + if(measured, opening.stamp - candidate.since, 0) / 4 AS misfit,
        count(*) OVER (PARTITION BY candidate.actor, slot) AS jobs_served
    FROM candidates AS candidate
    JOIN votes USING (actor, slot)
    ASOF JOIN statements AS opening ON opening.actor = candidate.actor AND candidate.since <= opening.stamp
    ASOF JOIN statements AS closing ON closing.actor = candidate.actor AND candidate.until >= closing.stamp
    -- A transaction that outlasts the job is not the job's.
    WHERE share >= 0.8 AND NOT closing.leaves_open AND (opening.kind = 'begin' OR NOT opening.finds_open)
),
-- A class loads from one table. Where most of its jobs show no such read, the clocks disagree or
-- the worker's statements are not in these logs, and what does fit is chance.
tables AS (
    SELECT class, split_part(entity, '=', 1) AS type, count(DISTINCT attempt) AS fitting
    FROM bursts GROUP BY class, type
    QUALIFY fitting > 0.7 * max(fitting) OVER (PARTITION BY class)
),
expected AS (
    SELECT class, count(*) AS runs FROM attempts
    WHERE since >= (SELECT min(stamp) FROM statements) AND until <= (SELECT max(stamp) FROM statements)
    GROUP BY class
)
SELECT bursts.*
FROM bursts
JOIN tables ON tables.class = bursts.class AND type = split_part(entity, '=', 1)
LEFT JOIN expected ON expected.class = bursts.class
WHERE fitting >= 0.75 * coalesce(runs, 0)
-- An actor that serves the slot job after job outvotes one that was merely there at the time.
QUALIFY jobs_served * 3 > max(jobs_served) OVER (PARTITION BY attempt);

CREATE TABLE matches AS FROM fits LIMIT 0;
