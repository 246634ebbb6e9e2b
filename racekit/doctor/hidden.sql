-- Other roles' sessions that hold a snapshot or a transaction, whose age this role may not see.
SELECT pid, coalesce(backend_xid, backend_xmin)::text AS horizon
FROM pg_stat_activity
WHERE datname = current_database() AND state IS NULL AND usesysid IS NOT NULL
  AND (backend_xmin IS NOT NULL OR backend_xid IS NOT NULL)
