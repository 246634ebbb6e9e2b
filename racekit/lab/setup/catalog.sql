-- One row for each fact about the scenario's schemas that decides what a statement can touch.
WITH here AS (SELECT oid FROM pg_namespace WHERE nspname = ANY (%(schemas)s)),
relations AS (SELECT c.* FROM pg_class c JOIN here ON c.relnamespace = here.oid),
functions AS (SELECT p.* FROM pg_proc p JOIN here ON p.pronamespace = here.oid)
SELECT 'table', relname::text, NULL::text FROM relations WHERE relkind IN ('r', 'p')
UNION ALL
SELECT 'foreign key', child.relname, parent.relname
FROM pg_constraint
JOIN pg_class child ON child.oid = conrelid
JOIN pg_class parent ON parent.oid = confrelid
WHERE connamespace IN (TABLE here)
UNION ALL
SELECT 'definition', relname, pg_get_viewdef(oid) FROM relations WHERE relkind = 'v'
UNION ALL
SELECT 'definition', proname, CASE prosrc WHEN '' THEN pg_get_functiondef(oid) ELSE prosrc END
FROM functions
UNION ALL
SELECT 'definition', child.relname, quote_ident(parent.relname)
FROM pg_inherits
JOIN pg_class child ON child.oid = inhrelid
JOIN pg_class parent ON parent.oid = inhparent
WHERE child.relnamespace IN (TABLE here)
UNION ALL
SELECT 'opaque', proname, NULL FROM functions
UNION ALL
SELECT 'opaque', relname, NULL FROM relations
WHERE relkind IN ('v', 'm', 'S', 'f') OR relhassubclass OR relispartition OR relrowsecurity
UNION ALL
-- Writes that run the script's own code, or draw from a sequence that another table may share.
SELECT 'triggered', relname, NULL FROM relations r
WHERE relhasrules
   OR EXISTS (
       SELECT FROM pg_trigger
       WHERE tgrelid = r.oid AND NOT tgisinternal AND tgname !~ '^racekit_watch_')
   OR EXISTS (
       SELECT FROM (
           SELECT tableoid, oid FROM pg_attrdef WHERE adrelid = r.oid
           UNION ALL SELECT tableoid, oid FROM pg_constraint WHERE conrelid = r.oid) part
       -- OFFSET keeps this a look-up by index. The catalog has no statistics yet to plan by.
       CROSS JOIN LATERAL (
           SELECT refobjid FROM pg_depend WHERE classid = part.tableoid AND objid = part.oid
           OFFSET 0) d
       WHERE (SELECT pronamespace FROM pg_proc WHERE oid = d.refobjid) IN (TABLE here)
          OR (SELECT relkind FROM pg_class WHERE oid = d.refobjid) = 'S'
             AND NOT EXISTS (
                 SELECT FROM pg_depend
                 WHERE classid = 'pg_class'::regclass AND objid = d.refobjid AND refobjid = r.oid))
UNION ALL
SELECT DISTINCT 'volatile', proname::text, NULL FROM pg_proc
WHERE provolatile = 'v' AND proname NOT IN ('random', 'gen_random_uuid', 'clock_timestamp')
UNION ALL
-- A statement's words do not say which schema's table a shared name means.
SELECT 'opaque', relname, NULL FROM relations WHERE relkind IN ('r', 'p')
GROUP BY relname HAVING count(*) > 1
