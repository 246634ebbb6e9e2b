-- racekit's job table, from version 1 to version 2. It rewrites no table, and is safe to run again.
-- The functions keep their arguments and results, so running code of version 1 goes on working.

DO $$
DECLARE
    home regnamespace := relnamespace FROM pg_class WHERE oid = 'racekit_jobs'::regclass;
BEGIN
    IF home <> quote_ident(current_schema())::regnamespace THEN
        RAISE 'the job table is in the schema %. Put that first on the search path.', home;
    END IF;
END $$;

-- A companion row for each job that has a key. An enqueue with that key locks the job's own row,
-- and its rollback leaves the same mark there as a crash. Only workers lock the companion.
CREATE TABLE IF NOT EXISTS racekit_companions (id bigint PRIMARY KEY)
WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000);

CREATE OR REPLACE FUNCTION racekit_follow_keyed_job() RETURNS trigger LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off AS $$
BEGIN
    IF TG_OP = 'INSERT' THEN
        INSERT INTO racekit_companions VALUES (NEW.id) ON CONFLICT DO NOTHING;
    ELSE
        DELETE FROM racekit_companions WHERE id = OLD.id;
    END IF;
    RETURN NULL;
END $$;

-- The number of one of a queue's two advisory locks. Workers share 'idle' while they have nothing
-- to do, and transactions share 'enqueuing' from their enqueue to their end. Queues share 256
-- numbers, so that a transaction that enqueues to very many cannot fill the server's lock table.
CREATE OR REPLACE FUNCTION racekit_lock_number(in_lock text, in_queue text) RETURNS bigint
LANGUAGE sql STABLE AS $$
    SELECT hashtextextended(
        'racekit ' || in_lock || (hashtext(in_queue) & 255)::text, 'racekit_jobs'::regclass::bigint
    )
$$;

-- Whether anyone else holds that lock. It is one expression, so no cancellation can come between
-- taking the lock and giving it back.
CREATE OR REPLACE FUNCTION racekit_is_held(number bigint) RETURNS boolean LANGUAGE sql AS $$
    SELECT CASE WHEN pg_try_advisory_lock(number) THEN NOT pg_advisory_unlock(number) ELSE true END
$$;
GRANT EXECUTE ON FUNCTION racekit_lock_number, racekit_is_held TO PUBLIC;

DO $$
DECLARE
    jobs pg_class;
    grantee text;
BEGIN
    SELECT * INTO jobs FROM pg_class WHERE oid = 'racekit_jobs'::regclass;
    EXECUTE format(
        'ALTER FUNCTION racekit_follow_keyed_job() SET search_path = %s, pg_temp',
        jobs.relnamespace::regnamespace
    );
    IF (SELECT version FROM racekit_schema) >= 2 THEN
        RETURN;
    END IF;
    -- Whoever could use the jobs before the upgrade can use them after it.
    FOR grantee IN
        SELECT DISTINCT CASE acl.grantee WHEN 0 THEN 'PUBLIC' ELSE acl.grantee::regrole::text END
        FROM aclexplode(coalesce(jobs.relacl, acldefault('r', jobs.relowner))) AS acl
        WHERE acl.privilege_type IN ('INSERT', 'UPDATE', 'DELETE')
    LOOP
        EXECUTE format('GRANT SELECT, INSERT, UPDATE, DELETE ON racekit_companions TO %s', grantee);
    END LOOP;
    FOR grantee IN
        SELECT CASE acl.grantee WHEN 0 THEN 'PUBLIC' ELSE acl.grantee::regrole::text END
        FROM aclexplode(jobs.relacl) AS acl WHERE acl.privilege_type = 'SELECT'
    LOOP
        EXECUTE format('GRANT SELECT ON racekit_companions TO %s', grantee);
    END LOOP;
    -- The triggers come first. They wait for every open enqueue, so that the copy misses no job.
    CREATE TRIGGER racekit_keyed_job_added AFTER INSERT ON racekit_jobs
    FOR EACH ROW WHEN (NEW.key IS NOT NULL) EXECUTE FUNCTION racekit_follow_keyed_job();
    CREATE TRIGGER racekit_keyed_job_removed AFTER DELETE ON racekit_jobs
    FOR EACH ROW WHEN (OLD.key IS NOT NULL) EXECUTE FUNCTION racekit_follow_keyed_job();
    INSERT INTO racekit_companions SELECT id FROM racekit_jobs WHERE key IS NOT NULL;
    UPDATE racekit_schema SET version = 2;
END $$;

CREATE OR REPLACE FUNCTION racekit_enqueue(
    in_queue text, in_task text, in_payloads json, in_run_at timestamptz, in_key text
) RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    ids bigint[];
    waiting record;
    is_announced boolean;
BEGIN
    -- Transactions that notify commit one at a time, so only an idle worker is worth it. A worker
    -- that falls idle after this question finds 'enqueuing' held, and looks until it is free.
    is_announced := pg_try_advisory_xact_lock_shared(racekit_lock_number('enqueuing', in_queue));
    IF NOT is_announced OR racekit_is_held(racekit_lock_number('idle', in_queue)) THEN
        PERFORM pg_notify('racekit_jobs', '');
    END IF;
    IF in_key IS NOT NULL THEN
        PERFORM pg_advisory_xact_lock(hashtextextended('racekit ' || in_queue || ' ' || in_key, 0));
        -- The waiting job stands in for this one, so it stays locked until this one's write has
        -- committed. A running job cannot stand in: it may have read already. SKIP LOCKED leaves
        -- out those of other workers, and the companion those of a handler's own batch.
        SELECT id, run_at, failures INTO waiting FROM racekit_jobs AS job
        WHERE queue = in_queue AND key = in_key AND (
            SELECT companion.xmax = pg_current_xact_id_if_assigned()::xid
            FROM racekit_companions AS companion WHERE companion.id = job.id
        ) IS NOT TRUE
        LIMIT 1 FOR UPDATE SKIP LOCKED;
        IF FOUND THEN
            -- The run time of a job that has failed is its backoff.
            IF waiting.failures = 0 AND coalesce(in_run_at, now()) < waiting.run_at THEN
                UPDATE racekit_jobs SET run_at = coalesce(in_run_at, now()) WHERE id = waiting.id;
            END IF;
            RETURN ARRAY[waiting.id];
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

-- Locks the next jobs. One that has been in a crash comes alone, so that it takes no others along.
-- The table can grow a thousandfold between two ANALYZEs, so the plan must not rest on its size.
CREATE OR REPLACE FUNCTION racekit_claim(in_queue text, in_limit integer) RETURNS json
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN (
        WITH crashed AS (
            SELECT id, task, payload, key, failures + crashes AS tries, xmax AS mark FROM racekit_jobs
            WHERE queue = in_queue AND crashes > 0 AND run_at <= now()
            ORDER BY run_at, id LIMIT 1 FOR UPDATE SKIP LOCKED
        ), due AS (
            SELECT id, task, payload, key, failures AS tries, xmax AS mark FROM racekit_jobs
            WHERE queue = in_queue AND crashes = 0 AND run_at <= now() AND NOT EXISTS (TABLE crashed)
            ORDER BY run_at, id LIMIT in_limit FOR UPDATE SKIP LOCKED
        )
        SELECT json_build_array(
            array_agg(id), array_agg(task), json_agg(payload), array_agg(tries),
            array_agg(id) FILTER (WHERE CASE WHEN locker <> 0 THEN racekit_was_interrupted(locker) END)
        )
        FROM (
            SELECT id, task, payload, tries, CASE WHEN key IS NULL THEN mark ELSE (
                SELECT xmax FROM racekit_companions AS companion WHERE companion.id = job.id FOR UPDATE
            ) END AS locker
            FROM (TABLE crashed UNION ALL TABLE due) AS job
            -- This keeps the subquery apart, so that a mark is read once, before it is replaced.
            OFFSET 0
        ) AS claimed
    );
END $$;
