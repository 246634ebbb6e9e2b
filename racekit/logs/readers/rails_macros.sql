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
