-- Lines that do not add up to one whole record had stray quotes, and are left as they are.
CREATE OR REPLACE TEMP TABLE fragments AS
WITH spans AS (SELECT string_split(unnest(string_split($spans, ' ')), '-')::BIGINT[] AS span),
parts AS (SELECT span[1] AS first, unnest(generate_series(span[1], span[2])) AS line FROM spans)
SELECT first, list(line) AS lines, string_agg(text, chr(10) ORDER BY line) AS whole
FROM parts JOIN block USING (line)
GROUP BY first
HAVING regexp_full_match(whole, $whole);
