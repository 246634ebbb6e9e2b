-- racekit's job table, version 1. Needs PostgreSQL 13 or later.

CREATE TABLE racekit_schema (
    version integer NOT NULL,
    -- With a job's id it makes a message id that no other database will repeat.
    installation uuid NOT NULL DEFAULT gen_random_uuid()
);
INSERT INTO racekit_schema (version) VALUES (1);

-- Waiting and running jobs. A running job is one whose row a worker has locked.
CREATE TABLE racekit_jobs (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    run_at timestamptz NOT NULL,
    enqueued_at timestamptz NOT NULL DEFAULT now(),
    failures integer NOT NULL DEFAULT 0,
    crashes integer NOT NULL DEFAULT 0,
    queue text COLLATE "C" NOT NULL,
    task text NOT NULL,
    payload json NOT NULL,
    key text,
    error text
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000);
CREATE INDEX racekit_jobs_due ON racekit_jobs (queue, run_at, id) WHERE crashes = 0;
CREATE INDEX racekit_jobs_crashed ON racekit_jobs (queue, run_at, id) WHERE crashes > 0;
CREATE INDEX racekit_jobs_key ON racekit_jobs (queue, key) WHERE key IS NOT NULL;

CREATE TABLE racekit_dead_jobs (
    LIKE racekit_jobs,
    died_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (id)
);

CREATE TABLE racekit_history (
    id bigint NOT NULL,
    enqueued_at timestamptz NOT NULL,
    finished_at timestamptz NOT NULL,
    failures integer NOT NULL,
    crashes integer NOT NULL,
    queue text NOT NULL,
    task text NOT NULL,
    payload json NOT NULL
) PARTITION BY RANGE (finished_at);

-- The messages that a consumer has acted on.
CREATE TABLE racekit_received (
    message_id text PRIMARY KEY,
    received_at timestamptz NOT NULL DEFAULT now()
);

CREATE FUNCTION racekit_enqueue(
    in_queue text, in_task text, in_payloads json, in_run_at timestamptz, in_key text
) RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    ids bigint[];
BEGIN
    PERFORM pg_notify('racekit_jobs', '');
    IF in_key IS NOT NULL THEN
        PERFORM pg_advisory_xact_lock(hashtextextended('racekit ' || in_queue || ' ' || in_key, 0));
        -- The waiting job stands in for this one, so it stays locked until this one's write has
        -- committed. A running job cannot stand in: it may have read already.
        UPDATE racekit_jobs SET run_at = least(run_at, coalesce(in_run_at, now()))
        WHERE id = (
            SELECT id FROM racekit_jobs WHERE queue = in_queue AND key = in_key
            LIMIT 1 FOR UPDATE SKIP LOCKED
        )
        RETURNING ARRAY[id] INTO ids;
        IF FOUND THEN
            RETURN ids;
        END IF;
    END IF;
    WITH added AS (
        INSERT INTO racekit_jobs (run_at, queue, task, payload, key)
        SELECT coalesce(in_run_at, now()), in_queue, in_task, json_array_elements(in_payloads), in_key
        RETURNING id
    )
    SELECT array_agg(id) INTO ids FROM added;
    RETURN ids;
END $$;

-- A row keeps the id of the last transaction that locked it. If that one aborted, a worker died
-- with the job in hand. So a crash leaves its own record, and a claim need not write one.
CREATE FUNCTION racekit_was_interrupted(locker xid) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    own bigint := pg_current_xact_id()::text::bigint;
    theirs bigint := own - ((own - locker::text::bigint) & 4294967295);
BEGIN
    RETURN theirs > 2 AND pg_xact_status(theirs::text::xid8) IS NOT DISTINCT FROM 'aborted';
END $$;

-- Locks the next jobs. One that has been in a crash comes alone, so that it takes no others along.
-- The table can grow a thousandfold between two ANALYZEs, so the plan must not rest on its size.
CREATE FUNCTION racekit_claim(in_queue text, in_limit integer) RETURNS json LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN (
        WITH crashed AS (
            SELECT id, task, payload, failures + crashes AS tries, xmax AS locker FROM racekit_jobs
            WHERE queue = in_queue AND crashes > 0 AND run_at <= now()
            ORDER BY run_at, id LIMIT 1 FOR UPDATE SKIP LOCKED
        ), due AS (
            SELECT id, task, payload, failures AS tries, xmax AS locker FROM racekit_jobs
            WHERE queue = in_queue AND crashes = 0 AND run_at <= now() AND NOT EXISTS (TABLE crashed)
            ORDER BY run_at, id LIMIT in_limit FOR UPDATE SKIP LOCKED
        )
        SELECT json_build_array(
            array_agg(id), array_agg(task), json_agg(payload), array_agg(tries),
            array_agg(id) FILTER (WHERE CASE WHEN locker <> 0 THEN racekit_was_interrupted(locker) END)
        )
        FROM (TABLE crashed UNION ALL TABLE due) AS claimed
    );
END $$;

CREATE FUNCTION racekit_complete(ids bigint[]) RETURNS void LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    WITH done AS (DELETE FROM racekit_jobs WHERE id = ANY (ids) RETURNING *)
    INSERT INTO racekit_history
    SELECT id, enqueued_at, statement_timestamp(), failures, crashes, queue, task, payload FROM done;
END $$;

CREATE FUNCTION racekit_bury(ids bigint[]) RETURNS void LANGUAGE sql AS $$
    WITH dead AS (DELETE FROM racekit_jobs WHERE id = ANY (ids) RETURNING *)
    INSERT INTO racekit_dead_jobs TABLE dead
$$;

-- Makes the partitions for this month and the next, with the owner's rights: a worker needs none.
CREATE FUNCTION racekit_make_partitions() RETURNS void LANGUAGE plpgsql SECURITY DEFINER
SET timezone = 'UTC' AS $$
DECLARE
    month timestamptz;
    name text;
BEGIN
    FOR month IN SELECT date_trunc('month', now()) + n * interval '1 month' FROM generate_series(0, 1) n LOOP
        name := 'racekit_history_' || to_char(month, 'YYYY_MM');
        CONTINUE WHEN to_regclass(name) IS NOT NULL;
        PERFORM pg_advisory_xact_lock(hashtextextended('racekit schema', 0));
        CONTINUE WHEN EXISTS (
            SELECT FROM pg_class WHERE relname = name AND relnamespace = current_schema()::regnamespace
        );
        -- Attaching, unlike PARTITION OF, does not stop workers that are writing history.
        EXECUTE format('CREATE TABLE %I (LIKE racekit_history)', name);
        EXECUTE format(
            'ALTER TABLE racekit_history ATTACH PARTITION %I FOR VALUES FROM (%L) TO (%L)',
            name, month, month + interval '1 month'
        );
    END LOOP;
END $$;
DO $$ BEGIN
    EXECUTE format(
        'ALTER FUNCTION racekit_make_partitions() SET search_path = %I, pg_temp', current_schema()
    );
END $$;
SELECT racekit_make_partitions();
