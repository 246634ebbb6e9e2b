-- Turns `records`, each one logged query or mishap of a connection, into events.

-- name: parse
CREATE OR REPLACE TEMP MACRO bare(statement) AS
    regexp_replace(statement, '(?s)^(?:\s|/\*.*?\*/|--[^\n]*|\()+', '');
CREATE OR REPLACE TEMP MACRO table_after(words, statement) AS regexp_extract(
    statement,
    '(?i)\b(' || words || ')\s+(?:ONLY\s+)?(?:["`]?\w+["`]?\.)?(["`]?)(\w+)',
    ['action', 'quote', 'name']
);
-- A literal or a $1, as the key that it stands for.
CREATE OR REPLACE TEMP MACRO key_value(token, parameters) AS regexp_extract(
    if(
        starts_with(token, '$'),
        regexp_extract_all(parameters, '\$\d+ = ((?:''[^'']*'')+|NULL)', 1)[
            try_cast(regexp_extract(token, '\d+') AS INTEGER)
        ],
        token
    ),
    '^(?:(\d+)|''([^'']+)'')(?:::[\w ]+)?$', ['number', 'text']
);

CREATE TEMP TABLE parsed_statements AS
WITH judged AS (
    SELECT
        *,
        -- A statement that is logged ahead is logged whether or not it then succeeds.
        coalesce(ahead AND lead(mishap) OVER own = 'error' AND lead(text) OVER own = text, false)
            AS failed,
        CASE
            WHEN mishap IS NULL AND contains(rtrim(text, '; '), ';')
                AND NOT regexp_matches(text, '\$\w*\$|(?i)\bBEGIN ATOMIC\b')
            THEN regexp_extract_all(text, '(?s)(?:\b[eE]''(?:[^''\\]|\\.)*''|''[^'']*''|"[^"]*"|--[^\n]*|/\*.*?\*/|[^;])+')
            ELSE [text]
        END AS parts
    FROM records
    WINDOW own AS (PARTITION BY actor, file ORDER BY line)
),
parts AS (
    SELECT * EXCLUDE (parts, text), unnest(parts) AS part, generate_subscripts(parts, 1) AS place
    FROM judged
    WHERE NOT failed OR len(parts) > 1
),
kinds AS (
    SELECT *, bare(part) AS statement FROM parts
),
named AS (
    SELECT
        * EXCLUDE (part),
        CASE
            WHEN mishap = 'disconnect' THEN 'disconnect'
            WHEN mishap = 'error' THEN if(statement_kind(statement) = 'commit', 'rollback', 'error')
            WHEN regexp_matches(statement, '(?i)^(COMMIT|ROLLBACK) PREPARED') THEN NULL
            WHEN failed AND statement_kind(statement) = 'commit' THEN 'rollback'
            ELSE statement_kind(statement)
        END AS verb,
        -- Keywords inside a string are no keywords.
        regexp_replace(statement, '''[^'']*''', '?', 'g') AS masked,
        if(
            verb = 'write',
            table_after('(?:INSERT|MERGE|REPLACE)\s+INTO|UPDATE|DELETE\s+FROM|TRUNCATE(?:\s+TABLE)?|COPY', masked),
            table_after('FROM', masked)
        ) AS target
    FROM kinds
),
keyed AS (
    SELECT
        *,
        verb = 'write' AND upper(target.action[:6]) = 'INSERT' AS inserted,
        regexp_extract(
            statement,
            '(?is)^(?:[^'']|''[^'']*'')*?\bWHERE\b(?:(?:[^'']|''[^'']*'')*?\bAND\b)??[\s(]*'
            || '(?:["`]?(\w+)["`]?\.)?["`]?(?:id|pk|uuid)["`]?\s*'
            || '(?:=\s*(\$?\d+|''[^'']*'')(?:::\w+)?\s*(?:$|[);a-z]|/\*)|IN\s*\((\$?\d+|''[^'']*'')(?:::\w+)?\))',
            ['qualifier', 'equal', 'only']
        ) AS condition,
        if(inserted, regexp_extract(
            statement, '(?is)^[^(]*\(([^)]*)\)\s*VALUES\s*\(((?:''[^'']*''|\([^)]*\)|[^()''])*)\)\s*(,?)',
            ['columns', 'items', 'more_rows']
        ), NULL) AS new_row,
        CASE
            WHEN inserted THEN if(new_row['more_rows'] = '', trim(regexp_extract_all(
                new_row['items'], '(?:''[^'']*''|\([^)]*\)|[^,])+'
            )[list_position(
                string_split(regexp_replace(lower(new_row['columns']), '["`\s]', '', 'g'), ','), 'id'
            )], E' \n\t'), NULL)
            WHEN regexp_matches(masked, '(?is)\bWHERE\b.*\bOR\b') THEN NULL
            -- With a second table about, the key may be that one's.
            WHEN condition['qualifier'] = target.name
                OR NOT regexp_matches(masked, '(?is)\bJOIN\b|.\bSELECT\b|^UPDATE\b.*\bFROM\b')
                THEN condition['equal'] || condition['only']
        END AS token
    FROM named
    WHERE verb IS NOT NULL
)
SELECT
    * EXCLUDE (
        statement, masked, target, condition, new_row, parameters, mishap, failed
    ),
    if(verb IN ('read', 'write'), nullif(target.name, ''), NULL) AS table_name,
    target.quote <> '' AS quoted,
    key_value(token, parameters) AS key,
    verb = 'write' AND upper(target.action[:6]) = 'DELETE' AS deleted,
    verb = 'read' AND regexp_matches(masked, '(?i)\bFOR\s+(NO KEY UPDATE|UPDATE|SHARE)\b')
        AND NOT regexp_matches(masked, '(?i)SKIP LOCKED|NOWAIT') AS locking,
    CASE WHEN verb IN ('savepoint', 'release', 'rollback-to') THEN
        regexp_extract(statement, '(\w+)["`]?[\s;]*(?:/\*.*\*/[\s;]*)?$', 1)
    END AS label
FROM keyed;

-- name: events
INSERT INTO events BY NAME
WITH tables AS (
    SELECT
        table_name,
        noun(table_name) AS whole,
        -- Django's tables are quoted, singular, and begin with their application's label.
        if(
            bool_or(quoted) AND (whole = table_name OR NOT ends_with(table_name, 's')),
            regexp_replace(whole, '^.*_', ''),
            whole
        ) AS short
    FROM parsed_statements WHERE table_name IS NOT NULL GROUP BY table_name
),
types AS (
    SELECT table_name, if(count(*) OVER (PARTITION BY short) = 1, short, whole) AS type FROM tables
),
followed AS (
    SELECT
        *,
        last_value(if(verb IN ('begin', 'commit', 'rollback', 'disconnect'), verb, NULL) IGNORE NULLS)
            OVER earlier = 'begin' AS open,
        last_value(if(verb IN ('savepoint', 'release', 'read', 'write'), NULL, verb) IGNORE NULLS)
            OVER earlier = 'error' AS aborted
    FROM parsed_statements
    WINDOW earlier AS (
        PARTITION BY actor ORDER BY stamp, file, line, place
        ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    )
)
SELECT
    file, line, zoned, resolution, took, ahead, host, process, actor, inserted, locking, label,
    -- The statements of one query share a line, and only this keeps them in order.
    stamp + place - 1 AS stamp,
    -- PostgreSQL answers COMMIT with a rollback once an error has aborted the transaction.
    if(verb = 'disconnect' OR (verb = 'commit' AND aborted), 'rollback', verb) AS kind,
    if(shared, 'process', NULL) AS actor_guess,
    true AS complete,
    if(type IS NULL, NULL, entity_of(type, key.number || key.text)) AS entity,
    if(deleted, 'missing', NULL) AS state
FROM followed LEFT JOIN types USING (table_name)
WHERE verb <> 'error' AND (verb <> 'disconnect' OR open);

DROP TABLE records;
DROP TABLE parsed_statements;
