-- The columns and keys of table $1, as JSON. There is no row unless the table is plain: a statement
-- on it runs none of the user's code, and two rows can collide only by having equal keys.
-- Objects with an oid below 16384 come with the server.
WITH columns AS (
    SELECT * FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped
),
indexes AS (
    SELECT *, (indkey::int2[])[0:indnkeyatts - 1] AS keys FROM pg_index
    WHERE indrelid = to_regclass($1) AND (indisunique OR indisexclusion)
)
SELECT json_build_object(
    'name', relname,
    'types', (
        SELECT json_object_agg(attname, typname ORDER BY attnum)
        FROM columns JOIN pg_type t ON t.oid = atttypid),
    'counters', array(
        SELECT attname FROM columns
        WHERE attidentity <> '' OR EXISTS (
            SELECT FROM pg_attrdef a
            JOIN pg_depend d ON d.classid = 'pg_attrdef'::regclass AND d.objid = a.oid
            WHERE adrelid = c.oid AND adnum = attnum AND refobjid <> c.oid
              AND refclassid = 'pg_class'::regclass)),
    'unique', array(
        SELECT to_json(array(SELECT attname FROM columns WHERE attnum = ANY (keys) ORDER BY attnum))
        FROM indexes ORDER BY NOT indisprimary, indexrelid),
    'parents', array(
        SELECT json_build_object(
            'table', confrelid::regclass::text,
            'columns', (
                SELECT json_object_agg(theirs.attname, ours.attname)
                FROM unnest(conkey, confkey) AS pair (here, there)
                JOIN columns ours ON ours.attnum = here
                JOIN pg_attribute theirs ON theirs.attrelid = confrelid AND theirs.attnum = there))
        FROM pg_constraint WHERE conrelid = c.oid AND contype = 'f' ORDER BY oid),
    'has_children', EXISTS (SELECT FROM pg_constraint WHERE confrelid = c.oid))
FROM pg_class c
WHERE oid = to_regclass($1) AND oid >= 16384 AND relkind = 'r' AND relpersistence <> 't'
  AND NOT (relhasrules OR relhassubclass OR relrowsecurity)
  AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid)
  AND NOT EXISTS (
      SELECT FROM pg_trigger
      WHERE tgrelid = c.oid AND NOT tgisinternal AND tgname !~ '^racekit_watch_')
  AND NOT EXISTS (
      SELECT FROM indexes
      WHERE indisexclusion OR indexprs IS NOT NULL OR indpred IS NOT NULL
         OR 16384 <= ANY (indclass::oid[]) OR 16384 <= ANY (indcollation::oid[]))
  AND NOT EXISTS (
      SELECT FROM columns JOIN pg_type t ON t.oid = atttypid
      WHERE attgenerated <> '' OR typtype = 'd' OR attcollation >= 16384)
  -- A default or a check that calls the user's function, or draws from another table's sequence.
  AND NOT EXISTS (
      SELECT FROM pg_depend d
      WHERE (classid, objid) IN (
              SELECT 'pg_attrdef'::regclass::oid, oid FROM pg_attrdef WHERE adrelid = c.oid
              UNION ALL
              SELECT 'pg_constraint'::regclass::oid, oid FROM pg_constraint
              WHERE conrelid = c.oid AND contype = 'c')
        AND refobjid >= 16384 AND refobjid <> c.oid
        AND refclassid IN ('pg_proc'::regclass, 'pg_operator'::regclass, 'pg_class'::regclass)
        AND NOT EXISTS (SELECT FROM pg_depend WHERE objid = d.refobjid AND refobjid = c.oid))
