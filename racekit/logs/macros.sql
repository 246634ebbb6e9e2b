-- Shared by the readers.

-- A line for Python to look at. Its patterns backtrack, so a long token would take quadratic time.
CREATE MACRO shortened(text) AS CASE WHEN strlen(text) < 1000 THEN text
ELSE regexp_replace(text, '([\w@./+-]{100})[\w@./+-]+', '\1', 'g') END;

-- A table, model or field as one name: orders, "Order" and order_id all give order.
CREATE MACRO noun(name) AS CASE WHEN regexp_full_match(name, '[a-z_]*[a-df-rtv-z]s')
THEN rtrim(name, 's') ELSE regexp_replace(regexp_replace(regexp_replace(
    lower(regexp_replace(
        regexp_replace(name, '^.*(\.|::)|["`]', '', 'g'), '([a-z0-9])([A-Z])', '\1_\2', 'g'
    )),
    '_(id|pk|uuid)$', ''), 'ies$', 'y'), '(ss|x|ch|sh|tus)es$|([^su])s$', '\1\2') END;

-- Backends differ in whether they keep a UUID's hyphens.
CREATE MACRO entity_of(type, key) AS coalesce(type, '') || '=' || CASE
    WHEN length(key) = 32 THEN
        regexp_replace(key, '^([0-9a-f]{8})([0-9a-f]{4})([0-9a-f]{4})([0-9a-f]{4})([0-9a-f]{12})$', '\1-\2-\3-\4-\5')
    ELSE coalesce(key, '')
END;

-- What one SQL statement is to the checker, or NULL if it is nothing to it. The probes answer the
-- same question in Python, and tests/probes/test_sql.py holds both to one table of cases.
CREATE MACRO statement_kind(statement) AS CASE upper(statement[:6])
    WHEN 'SELECT' THEN 'read'
    WHEN 'INSERT' THEN 'write'
    WHEN 'UPDATE' THEN 'write'
    WHEN 'DELETE' THEN 'write'
    WHEN 'SAVEPO' THEN 'savepoint'
    WHEN 'RELEAS' THEN 'release'
    WHEN 'COMMIT' THEN 'commit'
    WHEN 'ROLLBA' THEN if(regexp_matches(statement, '(?i)^\w+\s+(\w+\s+)?TO\b'), 'rollback-to', 'rollback')
    ELSE CASE
        WHEN regexp_matches(statement, '(?i)^(BEGIN|START TRANSACTION)\b') THEN 'begin'
        WHEN regexp_matches(statement, '(?i)^END\b') THEN 'commit'
        WHEN regexp_matches(statement, '(?i)^ABORT\b') THEN 'rollback'
        WHEN regexp_matches(statement, '(?is)^(WITH|COPY)\b.*[()]\s*(INSERT|UPDATE|DELETE|MERGE)\s')
            OR regexp_matches(statement, '(?i)^(MERGE|REPLACE|TRUNCATE|CALL|COPY\s+[^(\s][^'']*\bFROM)\b')
            THEN 'write'
        WHEN regexp_matches(statement, '(?i)^(WITH|COPY)\b') THEN 'read'
    END
END;

-- Whether an application's error, or its reason for a skip, tells of a missing row.
CREATE MACRO says_not_found(reason) AS
    regexp_matches(reason, '(?i)not.?found|does.?not.?exist|no.?result.?found|no.such|^missing$')
    AND NOT regexp_matches(reason, '(File|Module)NotFoundError|Template(DoesNotExist|NotFound)|No such file');

-- The first value under any of these names, in a list of {key, value}.
CREATE MACRO pair_value(pairs, names) AS
    nullif(list_filter(pairs, lambda pair: list_contains(names, pair.key))[1].value, '');

CREATE MACRO csv_text(cell) AS if(starts_with(cell, '"'), replace(cell[2:-2], '""', '"'), cell);

-- Whether a line ends in the value of a pair such as order=48, and another pair goes on from there.
CREATE MACRO cut_from(pair, other, line) AS
    starts_with(other, pair) AND other <> pair AND NOT ends_with(pair, '=')
    AND ends_with(lower(line), lower(split_part(pair, '=', 2)))
    -- The line only happens to end in the same value.
    AND NOT regexp_matches(line[:-length(split_part(pair, '=', 2)) - 1], '[\pL\d]$')
    AND NOT regexp_matches(line, '(?i)\bLIMIT \d+$')
    AND NOT contains(replace(lower(line), '_id=', '='), lower(pair) || ' ');
