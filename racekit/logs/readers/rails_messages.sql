-- Active Record's and Active Job's messages, which Rails' log and Sidekiq's both carry.

-- name: macros
-- What the Rails and Sidekiq readers share.

CREATE MACRO rails_before(text, mark) AS split_part(text, mark, 1);
CREATE MACRO rails_after(text, mark) AS
    CASE WHEN contains(text, mark) THEN substr(text, strpos(text, mark) + length(mark)) END;
CREATE MACRO rails_micros(milliseconds) AS try_cast(try_cast(milliseconds AS DOUBLE) * 1000 AS BIGINT);

-- A pattern's first group is the type, and its second the key.
CREATE MACRO rails_pair(text, pattern) AS CASE WHEN regexp_matches(text, pattern) THEN
    {'type': regexp_extract(text, pattern, 1), 'key': regexp_extract(text, pattern, 2)}
END;

-- The row that a job's arguments name, whether Ruby inspected them or they are JSON.
CREATE MACRO rails_argument(arguments) AS CASE
    WHEN arguments IS NULL THEN NULL
    WHEN regexp_full_match(arguments, '\d+') THEN {'type': '', 'key': arguments}
    ELSE coalesce(
        rails_pair(arguments, '^()"?([0-9a-f]{8}-[0-9a-f-]{27}|\d+)"?(?:[,\]]|$)'),
        rails_pair(arguments, 'gid://[^/]+/([\w:]+)/([\w-]+)'),
        rails_pair(arguments, '(\w+)_(?:uu)?id"? ?(?:=>|:) ?"?([\w-]*\d[\w-]*)'),
        rails_pair(arguments, '()(?:\bid"? ?(?:=>|:) ?|[,\[] ?)"?([0-9a-f]{8}-[0-9a-f-]{27}|\d+)"?(?:[,\]}]|$)')
    )
END;

CREATE MACRO rails_not_found(error) AS
    contains(error, 'RecordNotFound') OR contains(error, 'DocumentNotFound')
    OR contains(error, 'Couldn''t find ')
    -- With a message, it says what the real cause was.
    OR (contains(error, 'DeserializationError') AND NOT contains(error, 'while trying'));
CREATE MACRO rails_missing_row(error) AS
    rails_pair(error, 'Couldn''t find ([A-Z][\w:]*)(?: with ''?id''?=\\?"?([\w-]+))?');

-- From 7.2, Active Job can log an enqueue and then hold it back until the commit. From 8.1 the
-- line waits too, but what precedes such a version's line may be from before an upgrade.
CREATE MACRO rails_never_defers(version) AS
    try_cast(string_split(version, '.') AS INTEGER[]) < [7, 2];

CREATE MACRO rails_backtrace(text) AS
    text = '' OR (ends_with(text, '''') AND contains(text, ':in '));
CREATE MACRO rails_prefixed(text) AS text LIKE '_, [%';
CREATE MACRO rails_continues(text) AS CASE WHEN rails_prefixed(text) THEN false ELSE
    regexp_matches(text, '^( *(SELECT|INSERT|UPDATE|DELETE|FROM|WHERE|SET|VALUES|AND|OR|ON|FOR|(\w+ )?JOIN|ORDER|GROUP|LIMIT|RETURNING)\b|  +["(\[a-z]|\))')
    AND NOT contains(text, 'ms)  ')
END;

-- An enum, so that telling forms apart compares no text.
CREATE TYPE rails_form AS ENUM (
    'sql', 'started', 'completed', 'performing', 'performed', 'enqueued', 'bulk', 'error',
    'retrying', 'dropped', 'booted', 'other'
);

-- Files logged at info level.
CREATE TABLE rails_without_sql (file INTEGER);

-- name: messages
-- What Rails' own messages say. Continues a WITH clause whose `lines` has a `message` column.
sorted AS (
    SELECT
        *,
        CASE
            WHEN starts_with(message, ' ') THEN CASE
                WHEN starts_with(message, '  CACHE ') THEN 'other'
                WHEN contains(message, 'ms)  ') OR ends_with(message, 'ms)') THEN 'sql'
                WHEN regexp_matches(message, '^  (Parameters: |Render|↳ )') THEN 'other'
            END
            WHEN starts_with(message, 'Completed ') THEN 'completed'
            WHEN starts_with(message, 'Processing by ') THEN 'other'
            WHEN starts_with(message, 'Started ') THEN if(contains(message, '" for '), 'started', NULL)
            WHEN starts_with(message, 'Performing ') THEN 'performing'
            WHEN starts_with(message, 'Performed ') THEN 'performed'
            WHEN starts_with(message, 'Enqueued ') THEN CASE
                WHEN contains(message, ' (Job ID: ') THEN if(contains(message, ') to '), 'enqueued', NULL)
                WHEN regexp_matches(message, '^Enqueued \d+ jobs? to ') THEN 'bulk'
            END
            WHEN starts_with(message, 'Error performing ') THEN 'error'
            WHEN regexp_matches(message, '^Retrying [A-Z].* in \d+ seconds') THEN 'retrying'
            WHEN regexp_matches(message, '^(Stopped retrying|Discarded) [A-Z].* due to a ') THEN 'dropped'
            WHEN regexp_matches(message, '^(Booted|=>) Rails \d+\.\d+') THEN 'booted'
            -- A wrapper may have trimmed the indent.
            WHEN regexp_matches(message, '^([A-Z][\w:]*( [\w?]+)* )?\([\d.]+ms\)  ')
                THEN if(starts_with(message, 'CACHE '), 'other', 'sql')
        END::rails_form AS form
    FROM lines
),
cut AS (
    SELECT
        *,
        CASE WHEN form = 'sql' THEN rails_after(message, 'ms)  ') END AS raw_statement,
        CASE WHEN form BETWEEN 'performing'::rails_form AND 'dropped'::rails_form AND form <> 'bulk'
            THEN rails_before(message, ' with arguments: ')
        END AS report,
        CASE WHEN form IN ('error', 'retrying', 'dropped') THEN
            nullif(regexp_extract(message, '(?:ms: |due to a )(.*?)[:.]?$', 1), '')
        END AS error
    FROM sorted
),
trimmed AS (
    SELECT
        *,
        CASE WHEN regexp_matches(raw_statement, '^[\s/(]')
            THEN regexp_replace(raw_statement, '^(\s|\(|/\*.*?\*/)+', '') ELSE raw_statement
        END AS statement,
        CASE WHEN contains(report, ')') THEN rails_before(rails_after(report, ' (Job ID: '), ')') END
            AS named_id,
        CASE WHEN form IN ('enqueued', 'performing')
            THEN rails_before(split_part(split_part(report, ') ', 2), ' ', 2), '(')
            WHEN form = 'bulk' THEN split_part(message, ' ', 5)
        END AS adapter
    FROM cut
),
kinds AS (
    SELECT
        *,
        CASE
            WHEN form = 'sql' THEN CASE
                WHEN statement = 'BEGIN' THEN 'begin'
                WHEN statement = 'COMMIT' THEN 'commit'
                WHEN starts_with(statement, 'SELECT ') THEN 'read'
                WHEN starts_with(statement, 'INSERT ') OR starts_with(statement, 'UPDATE ') THEN 'write'
                -- MySQL's BEGIN follows on the next line, with no prefix.
                WHEN starts_with(statement, 'SET TRANSACTION ISOLATION ') AND contains(statement, ';')
                    THEN 'begin'
                -- In place of a savepoint that would be the transaction's first statement.
                WHEN starts_with(statement, 'ROLLBACK AND CHAIN') THEN 'rollback-to'
                -- Cut short, it would seem to undo the whole transaction.
                WHEN starts_with('ROLLBACK TO SAVEPOINT active_record_', statement)
                    AND statement <> 'ROLLBACK' THEN NULL
                ELSE statement_kind(statement)
            END
            WHEN form = 'completed' THEN if(regexp_matches(message, '^Completed \d{3} '), 'responded', NULL)
            WHEN form = 'performing' THEN if(named_id IS NULL, NULL, 'start')
            WHEN form IN ('performed', 'error') THEN if(named_id IS NULL, NULL, 'finish')
            WHEN form IN ('retrying', 'dropped') THEN 'finish'
            WHEN form IN ('enqueued', 'bulk') THEN if(adapter = 'Inline', NULL, 'published')
            WHEN form = 'booted' THEN 'never-defers'
        END::kind AS kind,
        rails_after(statement, ' WHERE ') AS condition
    FROM trimmed
),
rows AS (
    SELECT
        *,
        CASE
            WHEN kind IN ('read', 'write') THEN CASE
                WHEN starts_with(statement, 'INSERT INTO "') AND NOT contains(statement, '"."') THEN {
                    'type': split_part(statement, '"', 2),
                    'key': if(contains(statement, '["id", '), '?', '')
                }
                -- What find and save write, without the cost of a pattern.
                WHEN starts_with(condition, '"') AND split_part(condition, '"', 3) = '.'
                    AND starts_with(rails_after(condition, '.'), '"id" = $')
                    THEN {'type': split_part(condition, '"', 2), 'key': '$'}
                ELSE coalesce(
                    CASE WHEN NOT starts_with(statement, 'INSERT') THEN rails_pair(
                        condition,
                        '^(?:.*? AND )??\(?["`]?(\w+)["`]?\.["`]?id["`]? = ''?([$?]|[\w-]+)(?:[^.\w]|\d*$|\d+ )'
                    ) END,
                    rails_pair(statement, '(?i)(?:^UPDATE|\bFROM) ([\w."`]+)(?: SET .*)? WHERE "?id"? = ''?([$?]|[\w-]+)'),
                    CASE WHEN kind = 'write' THEN
                        rails_pair(statement, '(?i)(?:^UPDATE|\bINTO|\bFROM)\s+([\w."`]+)()')
                    END
                )
            END
            WHEN form IN ('enqueued', 'performing')
                THEN rails_argument(rails_after(message, ' with arguments: '))
            WHEN error IS NOT NULL THEN rails_missing_row(error)
        END AS row
    FROM kinds
),
bound AS (
    SELECT
        * EXCLUDE (row),
        row.type AS row_type,
        CASE WHEN row.key IN ('$', '?')
            THEN replace(rails_before(split_part(statement, '["id", ', 2), ']'), '"', '') ELSE row.key
        END AS row_key
    FROM rows
),
messages AS (
    SELECT
        *,
        CASE WHEN row_type IS NOT NULL
            THEN entity_of(CASE WHEN row_type <> '' THEN noun(row_type) END, row_key)
        END AS entity,
        CASE
            WHEN form = 'sql' THEN rails_micros(split_part(rails_before(message, 'ms)'), '(', -1))
            WHEN form IN ('performed', 'error')
                THEN rails_micros(rails_before(split_part(report, ') in ', 2), 'ms'))
        END AS took,
        CASE
            WHEN form IN ('error', 'dropped', 'retrying')
                THEN regexp_extract(report, '^(?:Error performing|Stopped retrying|\w+) (\S+)', 1)
            WHEN report IS NOT NULL THEN split_part(report, ' ', 2)
            WHEN form = 'bulk' THEN regexp_extract(message, '\(\d+ ([\w:]+)', 1)
        END AS job,
        CASE
            WHEN kind = 'write' THEN if(starts_with(statement, 'DELETE'), 'missing', NULL)
            WHEN error IS NOT NULL THEN if(rails_not_found(error), 'missing', NULL)
        END AS state,
        CASE WHEN kind = 'write' THEN
            regexp_matches(statement, '^(?i)INSERT') AND NOT regexp_matches(statement, 'ON (CONFLICT|DUPLICATE)')
        END AS inserted,
        CASE WHEN kind = 'read' THEN
            contains(statement, ' LOCK IN SHARE MODE') OR contains(statement, ' FOR ')
                AND regexp_matches(statement, ' FOR (UPDATE|SHARE|NO KEY UPDATE|KEY SHARE)\b')
        END AS locking,
        CASE WHEN form <> 'sql' THEN CASE form
            WHEN 'completed' THEN if(message >= 'Completed 4', 'raised', 'done')
            WHEN 'performed' THEN 'done'
            WHEN 'error' THEN 'failed'
            WHEN 'retrying' THEN 'retry'
            WHEN 'dropped' THEN 'raised'
            WHEN 'booted' THEN if(rails_never_defers(regexp_extract(message, '\d+\.\d+')), 'done', 'failed')
        END END::outcome AS outcome,
        CASE
            WHEN kind IN ('savepoint', 'release', 'rollback-to')
                THEN regexp_extract(statement, '(?i)SAVEPOINT ["`]?(\w+)', 1)
            ELSE error
        END AS label,
        -- perform_now has no time of enqueue.
        CASE WHEN form = 'performing' THEN
            adapter = 'Inline' OR NOT regexp_matches(report, ' enqueued at \d')
        END AS called_directly,
        -- These queues are tables, so the job commits with the write.
        CASE WHEN kind = 'published' THEN
            if(adapter IN ('SolidQueue', 'GoodJob', 'DelayedJob', 'Delayed', 'Que', 'QueueClassic'), false, NULL)
        END AS in_transaction,
        CASE WHEN kind = 'published' THEN adapter = 'Sidekiq' END AS client_may_defer
    FROM bound
)
