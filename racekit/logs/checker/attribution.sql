-- Gives logged statements to the jobs that ran them, where no id says so. If Celery logs that a task
-- ran from 12:00:01.000 to .040, and just one connection read order 7 in that time and was silent
-- around it, then that read was the task's.

-- name: statements
-- The statements that belong to no job so far, in each actor's order.
CREATE TABLE statements AS
WITH once AS (
    FROM events
    WHERE complete AND job_key IS NULL AND exact IS NOT true AND seq IS NULL AND zoned IS NOT NULL
        AND traced IS NULL
        AND kind IN ('begin', 'savepoint', 'release', 'rollback-to', 'commit', 'rollback', 'write', 'read')
    QUALIFY file = min(file) OVER (PARTITION BY actor, kind, stamp, entity, label)
)
SELECT
    actor, kind, entity, stamp AS logged,
    row_number() OVER so_far AS place,
    coalesce(
        last_value(if(kind IN ('begin', 'commit', 'rollback'), kind, NULL) IGNORE NULLS) OVER so_far
            = 'begin',
        false
    ) AS leaves_open,
    leaves_open OR kind IN ('commit', 'rollback') AS finds_open,
    -- Distinct within an actor, so that a search by time finds one statement.
    stamp + row_number() OVER (PARTITION BY actor, stamp ORDER BY file, line) - 1 AS stamp
FROM once
WINDOW so_far AS (PARTITION BY actor ORDER BY once.stamp, file, line);

-- name: exposed_reads
-- How many reads of a row came while another connection held an uncommitted write to it.
WITH writes AS (
    SELECT write.actor, write.entity, write.stamp, ending.stamp AS ended
    FROM (FROM statements WHERE kind = 'write' AND leaves_open AND NOT ends_with(entity, '=')) AS write
    ASOF JOIN (FROM statements WHERE kind IN ('commit', 'rollback')) AS ending
        ON ending.actor = write.actor AND write.place < ending.place
)
SELECT count(*)
FROM (FROM statements WHERE kind = 'read') AS read
ASOF JOIN writes AS write ON write.entity = read.entity AND read.stamp >= write.stamp
WHERE read.actor <> write.actor AND read.stamp < ended;

-- name: fits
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
CREATE TABLE active_actors AS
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
FROM (SELECT DISTINCT actor, slot FROM active_actors) AS pair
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
    FROM active_actors AS candidate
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

-- name: round
-- Pairs an attempt with a burst where each is clearly the other's best. Each pair that is made
-- takes a rival away from others, so this is run a few times.
INSERT INTO matches
WITH free AS (
    FROM fits
    ANTI JOIN matches USING (attempt)
    ANTI JOIN matches AS taken USING (actor, read_place)
),
ranked AS (
    SELECT
        *,
        row_number() OVER for_attempt = 1 AND row_number() OVER for_burst = 1 AS best,
        first_value(entity) OVER for_attempt AS best_entity,
        lead(misfit) OVER for_burst AS rival_attempt
    FROM free
    WINDOW
        for_attempt AS (PARTITION BY attempt ORDER BY misfit, actor),
        for_burst AS (PARTITION BY actor, read_place ORDER BY misfit, attempt)
)
SELECT * EXCLUDE (best, best_entity, rival_attempt)
FROM ranked
QUALIFY best AND coalesce(
    least(rival_attempt, min(misfit) FILTER (entity <> best_entity) OVER (PARTITION BY attempt))
        > misfit * 1.5 + 2000,
    true
);

-- name: apply
-- A retry reads the same row again. If not, one of the matches is wrong.
DELETE FROM matches
WHERE job_key IN (SELECT job_key FROM matches GROUP BY job_key HAVING min(entity) <> max(entity));

CREATE TABLE owned AS
SELECT statement.*, match.job_key
FROM statements AS statement
ASOF JOIN matches AS match ON match.actor = statement.actor AND place >= first_place
WHERE place <= last_place AND statement.entity IS NOT NULL AND (kind = 'write' OR place >= read_place);

UPDATE events SET job_key = owned.job_key, job_guess = 'time'
FROM owned
WHERE events.actor = owned.actor AND events.stamp = owned.logged AND events.kind = owned.kind
    AND events.entity = owned.entity;

INSERT INTO attributed
WITH watched_tables AS (
    SELECT DISTINCT split_part(entity, '=', 1) FROM statements ANTI JOIN owned USING (actor, place)
    WHERE kind = 'write' AND finds_open AND entity IS NOT NULL
),
contested AS (
    -- Another row was read at a fitting time: by no other job, or by one that could swap with this.
    SELECT chosen.job_key
    FROM matches AS chosen
    JOIN fits AS rival ON rival.attempt = chosen.attempt AND rival.entity <> chosen.entity
    LEFT JOIN matches AS taken ON taken.actor = rival.actor AND taken.read_place = rival.read_place
    LEFT JOIN fits AS swap ON swap.attempt = taken.attempt
        AND swap.actor = chosen.actor AND swap.read_place = chosen.read_place
    WHERE taken.attempt IS NULL OR swap.attempt IS NOT NULL
    UNION
    -- Or the burst runs over into a neighbour's.
    SELECT job_key FROM owned WHERE kind = 'read' AND NOT ends_with(entity, '=')
    GROUP BY job_key, split_part(entity, '=', 1) HAVING min(entity) <> max(entity)
),
joined AS (
    SELECT
        job_key,
        any_value(class) AS class,
        bool_and(outcome = 'done') AS succeeded,
        job_key IN (SELECT job_key FROM owned WHERE kind = 'write') AS wrote,
        split_part(any_value(entity), '=', 1) IN (FROM watched_tables) AS watched,
        job_key IN (FROM contested) AS contested
    FROM matches GROUP BY job_key
)
SELECT
    job_key,
    if(avg(wrote::INTEGER) FILTER (succeeded) OVER (PARTITION BY class) >= 0.2, succeeded AND NOT wrote, NULL),
    watched,
    contested
FROM joined;
