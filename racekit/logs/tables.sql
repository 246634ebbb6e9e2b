-- Puts a CSV record that has line breaks back on one line of `block`.

-- name: odd_quotes
-- Only a line with an odd number of quotes can begin or end a record that has line breaks.
SELECT line, regexp_full_match(text, $opens), regexp_full_match(text, $closes)
FROM block
WHERE (strlen(text) - strlen(replace(text, '"', ''))) % 2 = 1
ORDER BY line;

-- name: broken_records
-- Lines that do not add up to one whole record had stray quotes, and are left as they are.
CREATE OR REPLACE TEMP TABLE fragments AS
WITH spans AS (SELECT string_split(unnest(string_split($spans, ' ')), '-')::BIGINT[] AS span),
parts AS (SELECT span[1] AS first, unnest(generate_series(span[1], span[2])) AS line FROM spans)
SELECT first, list(line) AS lines, string_agg(text, chr(10) ORDER BY line) AS whole
FROM parts JOIN block USING (line)
GROUP BY first
HAVING regexp_full_match(whole, $whole);

-- name: join_lines
UPDATE block SET text = whole FROM fragments WHERE line = first;
DELETE FROM block WHERE line IN (SELECT unnest(list_filter(lines, lambda n: n <> first)) FROM fragments);
