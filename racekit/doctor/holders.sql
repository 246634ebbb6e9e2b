-- What keeps vacuum from removing dead tuples in this database, and the statement that ends it.
SELECT format('session %%s (%%s)', pid, coalesce(state, 'of another role')) AS who,
       extract(epoch FROM now() - xact_start)::float AS seconds,
       format('SELECT pg_terminate_backend(%%s)', pid) AS remedy
FROM pg_stat_activity
WHERE datname = current_database() AND pid <> pg_backend_pid()
  -- Vacuum ignores the snapshots of other vacuums. Autovacuum's workers have no role.
  AND usesysid IS NOT NULL AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum)
  AND (backend_xmin IS NOT NULL OR backend_xid IS NOT NULL)
  -- Another role's start time is hidden, but how far behind it is can be seen.
  AND coalesce(
      now() - xact_start >= %(seconds)s * interval '1 s',
      greatest(age(backend_xmin), age(backend_xid)) > 100000
  )
UNION ALL
SELECT format('the prepared transaction %%L', gid), extract(epoch FROM now() - prepared)::float,
       format('ROLLBACK PREPARED %%L', gid)
FROM pg_prepared_xacts
WHERE database = current_database() AND now() - prepared >= %(seconds)s * interval '1 s'
UNION ALL
SELECT format('the replication slot %%I', slot_name), NULL,
       format('SELECT pg_drop_replication_slot(%%L)', slot_name)
FROM pg_replication_slots WHERE age(xmin) > 100000
UNION ALL
SELECT format('a query on the replica behind session %%s', pid), NULL,
       'ALTER SYSTEM SET hot_standby_feedback = off, on the replica'
FROM pg_stat_replication WHERE age(backend_xmin) > 100000
ORDER BY seconds DESC NULLS FIRST LIMIT 10
