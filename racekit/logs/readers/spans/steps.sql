-- Reads the statements of the units that enqueue or run a job, and puts each enqueuer's in order.

-- name: texts
-- An ORM's span may enclose its driver's, for the same statement. A child that comes later, or that
-- names no statement, is something else.
CREATE TEMP VIEW sent AS
SELECT span.* FROM placed AS span
ANTI JOIN (FROM placed WHERE role = 'statement' AND statement <> ' /* no text */') AS child
    ON child.parent = span.id AND child.began <= span.ended
WHERE span.role = 'statement';

-- Puts other dialects' statements in words that the reader of SQL logs knows.
CREATE TEMP MACRO reworded(statement) AS list_reduce([
    -- Ruby's obfuscation turns a comment into ?, and $1 into $?.
    ['^(\?\s*)+', ''],
    ['\$\?', '?'],
    -- Prisma writes this where the driver ends the transaction.
    ['^-- Implicit "(\w+)" query.*', '\1'],
    ['(?i)^\s*(\{[\s?=]*call|EXEC)\b', 'CALL'],
    ['(?i)^\s*UPSERT\b', 'MERGE'],
    ['([\s.(,])\[([A-Za-z_]\w*)\]', '\1"\2"']
], lambda text, rule: [regexp_replace(text[1], rule[1], rule[2], 'g')], [statement])[1];

-- Each distinct text as the reader of SQL logs takes it, with $1 for every kind of placeholder.
CREATE TEMP TABLE records AS
WITH tokens AS (
    SELECT
        statement AS original,
        regexp_extract_all(reworded(statement), '(?s)''[^'']*''|"[^"]*"|/\*.*?\*/|%\(\w+\)s|%[s%]|\?|[^''"%?/]+|.') AS tokens,
        list_filter(
            list_transform(tokens, lambda token, place: if(regexp_full_match(token, '%(\(\w+\))?s|\?'), place, NULL)),
            lambda place: place IS NOT NULL
        ) AS marks
    FROM (SELECT DISTINCT statement FROM sent)
)
SELECT
    hash(original) AS actor, 0 AS file, 0 AS line, false AS ahead,
    NULL::VARCHAR AS mishap, NULL::VARCHAR AS parameters,
    list_transform(marks, lambda place: regexp_extract(tokens[place], '\((\w+)\)', 1)) AS placeholders,
    array_to_string(
        list_transform(tokens, lambda token, place: coalesce('$' || list_position(marks, place), token)), ''
    ) AS text,
    regexp_matches(original, '(?i)^\s*(XA |PREPARE TRANSACTION|(COMMIT|ROLLBACK) (PREPARED|AND CHAIN))') AS is_exotic,
    contains(original, '/* no text */') AS is_blank
FROM tokens;

-- name: statements
CREATE TEMP TABLE meanings AS
WITH tables AS (
    SELECT
        table_name, noun(table_name) AS whole, regexp_replace(whole, '^.*_', '') AS last_word,
        -- Django's tables are quoted and singular, and begin with their application's label.
        bool_or(quoted) AND (whole = table_name OR NOT ends_with(table_name, 's')) AS is_labelled
    FROM parsed_statements WHERE table_name IS NOT NULL GROUP BY table_name
),
types AS (
    SELECT table_name, whole, if(
        is_labelled AND count(*) OVER (PARTITION BY last_word) = 1, last_word, whole
    ) AS type
    FROM tables
),
-- A text stands for each of its writes, or else for its first statement of note.
texts AS (
    SELECT
        actor, part AS main,
        -- The spans cannot show where, within one text, a transaction ended.
        count(*) FILTER (part.verb <> 'read') OVER text > 1
            AND bool_or(part.verb NOT IN ('read', 'write')) OVER text AS is_mixed
    FROM parsed_statements AS part
    WINDOW text AS (PARTITION BY actor)
    QUALIFY row_number() OVER (PARTITION BY actor ORDER BY part.verb = 'read', part.place) = 1
        OR part.verb = 'write' AND row_number() OVER (PARTITION BY actor, part.verb, part.table_name, part.token ORDER BY part.place) = 1
)
SELECT
    records.actor AS text_key,
    main.verb AS kind,
    -- With no text, a ROLLBACK may be one to a savepoint.
    records.is_exotic OR is_mixed IS true OR (records.is_blank AND main.verb = 'savepoint') IS true AS muddles,
    main.token <> '' AS by_key, type, main.inserted AS inserted, main.deleted AS deleted, main.locking AS locking, main.label AS label,
    nullif(nullif(main.key.number || main.key.text, ''), '?') AS literal_key,
    if(starts_with(main.token, '$'), try_cast(main.token[2:] AS INTEGER), NULL) AS key_place,
    nullif(records.placeholders[key_place], '') AS key_name,
    len(records.placeholders) AS placeholders
FROM records LEFT JOIN texts USING (actor) LEFT JOIN types ON types.table_name = main.table_name;

DROP TABLE records;
DROP TABLE parsed_statements;

-- Parameters come as JSON or as Python's repr. A list that was cut short gives no key.
CREATE TEMP MACRO parameter_items(parameters) AS CASE
    WHEN starts_with(parameters, '{"values"') THEN list_transform(
        try(json_transform(parameters, '{"values": [{"stringValue": "VARCHAR", "intValue": "VARCHAR"}]}'))['values'],
        lambda item: coalesce(item.stringValue, item.intValue)
    )
    WHEN regexp_matches(parameters, '[)\]}]$') THEN regexp_extract_all(
        parameters[2:-2],
        '(?:''(?:[^''\\]|\\.)*''|"(?:[^"\\]|\\.)*"|\((?:[^()]|\([^()]*\))*\)|\[[^\]]*\]|\{[^}]*\}|[^,])+'
    )
END;
CREATE TEMP MACRO parameter_key(item) AS nullif(nullif(nullif(
    regexp_extract(item, '^\s*(?:\w+\()?[''"]?([\w-]+)[''"]?\)?\s*$', 1), ''), 'None'), 'null');

CREATE TEMP TABLE span_statements AS
SELECT
    trace, unit, branch, producer, place, began, ended, failed, file, line, database, scope, service, language,
    kind, muddles, false AS backdated, by_key, type, inserted, deleted, locking, label,
    coalesce(literal_key, CASE WHEN parameters IS NOT NULL AND key_place IS NOT NULL THEN list_transform(
        [parameter_items(parameters)],
        lambda items: parameter_key(CASE
            WHEN key_name IS NOT NULL THEN split_part(
                list_filter(items, lambda item: starts_with(ltrim(item), '''' || key_name || ''':'))[1], ':', 2
            )
            WHEN placeholders IN (0, len(items)) THEN items[key_place]
        END)
    )[1] END) AS key
FROM sent JOIN meanings ON text_key = hash(statement)
WHERE kind IS NOT NULL OR muddles;

-- name: order
-- Rails sends BEGIN only with the first statement, so an enqueue before that may be inside too. The
-- block's end says nothing, since the callbacks that follow the commit run within it.
UPDATE span_statements SET began = lazy.began, ended = lazy.began, backdated = true
FROM (
    SELECT turn.place, min(block.began) AS began
    FROM (
        SELECT unit, place, kind, began, lag(began, 1, 0) OVER (PARTITION BY unit ORDER BY began) AS previous
        FROM span_statements WHERE kind IN ('begin', 'commit', 'rollback') AND producer IS NULL AND language = 'ruby'
    ) AS turn
    JOIN (FROM placed WHERE role = 'block') AS block USING (unit)
    JOIN (FROM messages WHERE role = 'producer') AS push USING (unit)
    WHERE turn.kind = 'begin' AND block.began > previous AND block.ended > turn.began
        AND block.began < push.began AND push.began < turn.began
    GROUP BY turn.place
) AS lazy
WHERE span_statements.place = lazy.place;

-- What each service's instrumentations show of transactions. One hand-written COMMIT must not vouch
-- for a Python driver that hides its own.
CREATE TEMP TABLE drivers AS
WITH uses AS (
    SELECT
        service, scope, any_value(language) AS language,
        bool_or(kind = 'begin') AS begins, bool_or(kind IN ('commit', 'rollback')) AS ends,
        bool_or(kind = 'write') AS writes
    FROM span_statements GROUP BY service, scope, unit
)
SELECT
    service, scope,
    bool_or(begins) AS shows_begin,
    bool_or(ends) AS shows_end,
    shows_end AND (
        any_value(language) IS DISTINCT FROM 'python' OR contains(scope, 'asyncpg') IS true
        OR count(*) FILTER (ends) * 2 > count(*) FILTER (writes)
    ) AS shows_all
FROM uses GROUP BY service, scope;

CREATE TEMP TABLE span_steps AS
WITH enqueuers AS MATERIALIZED (SELECT DISTINCT enqueuer AS unit FROM span_jobs),
own AS (
    SELECT
        unit, branch, producer, place, began, ended, failed, file, line, database, muddles, type, key,
        inserted, deleted, label, backdated, shows_begin, shows_all,
        -- A BEGIN is of no use where no ending ever shows, as with Django on SQLite.
        if(kind = 'begin' AND NOT shows_end, 'read', coalesce(kind, 'read')) AS kind
    FROM span_statements AS statement
    JOIN drivers ON drivers.service = statement.service AND drivers.scope IS NOT DISTINCT FROM statement.scope
    WHERE unit IN (FROM enqueuers)
    UNION ALL BY NAME
    SELECT trace, unit, branch, place, began, ended, failed, file, line, id, if(role = 'connect', 'connect', 'published') AS kind
    FROM placed
    WHERE id IN (SELECT push FROM span_jobs) OR (role = 'connect' AND unit IN (FROM enqueuers))
),
timed AS (
    SELECT
        own.*, tick,
        kind IN ('begin', 'commit', 'rollback') AS is_boundary,
        -- Of two steps that begin in one tick, one that outlasts the tick came second.
        own.ended - own.began < tick AS is_brief,
        row_number() OVER (PARTITION BY unit ORDER BY own.began, NOT is_brief, place) AS step
    FROM own JOIN (SELECT unit, tick FROM units) USING (unit)
),
summed AS (
    SELECT
        unit,
        list(kind ORDER BY step) FILTER (is_boundary) AS boundaries,
        -- Two transactions were open at once, or a span is missing.
        contains(array_to_string(boundaries, ' '), 'begin begin') IS true AS is_tangled
    FROM timed GROUP BY unit
),
-- Transactions that are open at once can be told apart only by the spans above them.
acted AS (
    SELECT timed.*, is_tangled, if(is_tangled, branch, unit) AS actor FROM timed JOIN summed USING (unit)
)
SELECT
    *,
    -- The steps from one boundary to the next. An ending is in the stretch that it ends.
    hash(actor, count(*) FILTER (is_boundary) OVER so_far - (kind IN ('commit', 'rollback'))::INTEGER) AS stretch
FROM acted
WINDOW so_far AS (PARTITION BY actor ORDER BY step);

CREATE TEMP TABLE stretches AS
SELECT
    stretch,
    any_value(unit) AS unit,
    any_value(actor) AS actor,
    bool_or(kind = 'begin') AS opened,
    bool_or(backdated) AS backdated,
    any_value(branch) FILTER (kind = 'begin') AS opening_branch,
    any_value(database) FILTER (is_boundary) AS database,
    any_value(kind) FILTER (kind IN ('commit', 'rollback')) AS ending,
    min(began) AS began,
    min(began) FILTER (kind IN ('commit', 'rollback')) AS ending_began,
    min(ended) FILTER (kind IN ('commit', 'rollback')) AS ending_ended,
    -- JDBC shows COMMIT and ROLLBACK, but no BEGIN.
    coalesce(bool_or(NOT shows_begin) FILTER (kind IN ('commit', 'rollback')), false) AS begins_unseen,
    min(step) FILTER (kind = 'write' AND NOT failed AND producer IS NULL) AS first_write,
    -- A write that may be in a transaction which its driver does not show.
    NOT bool_or(is_boundary) AND bool_or(kind = 'write' AND NOT shows_all) AS hides_write,
    max(step) FILTER (kind IN ('read', 'write') AND producer IS NULL) AS last_statement,
    -- After an error, PostgreSQL answers COMMIT with a rollback. A COMMIT that failed may have landed.
    ending = 'commit' AND coalesce(
        max(step) FILTER (failed AND kind NOT IN ('published', 'connect'))
            > coalesce(max(step) FILTER (kind = 'rollback-to'), 0),
        false
    ) AS ends_unknown,
    -- No span names its connection, so a statement may then have been outside the transaction.
    bool_or(kind = 'connect') AS takes_connection,
    sum(ended - began) FILTER (kind NOT IN ('published', 'connect'))
        > max(ended) - min(began) + any_value(tick) AS runs_in_parallel
FROM span_steps GROUP BY stretch;
