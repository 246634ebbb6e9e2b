-- Each query makes `documents`: the JSON texts at hand, with their file, first line and encoding.

-- name: lines
CREATE OR REPLACE TEMP VIEW documents AS
SELECT $file AS file, line, text, span_encoding(text) AS encoding FROM block WHERE text <> '';

-- name: pieces
CREATE OR REPLACE TEMP VIEW documents AS
SELECT $file AS file, first_line AS line, span_encoding(piece) AS encoding, if(
    contains(piece, chr(2)),
    array_to_string(list_transform(
        string_split(piece, chr(2)), lambda part, place: with_line(part, first_line + place - 1)
    ), ''),
    piece
) AS text
FROM (
    SELECT split_part(text, ' ', 1)::BIGINT AS first_line, regexp_replace(text, '^\d+ ', '') AS piece
    FROM block
);

-- name: among_lines
-- An indented document runs from a lone { to a lone }, and a log's lines may come in between.
CREATE OR REPLACE TEMP TABLE indented AS
SELECT line, text, source, coalesce(
    max(line) FILTER (text = '{') OVER (PARTITION BY source ORDER BY line), 0
) AS opening
FROM block
WHERE regexp_matches(text, '^[{}]$|^\s+(["{}\[\]]|(-?[\d.]+|true|false|null),?$)');

CREATE OR REPLACE TEMP TABLE gathered AS
SELECT
    source, opening,
    min(line) AS first_line,
    string_agg(with_line(text, line), '' ORDER BY line) AS whole,
    -- The block's edge may have cut it.
    opening = 0 OR (NOT bool_or(text = '}') AND opening = max(opening) OVER (PARTITION BY source))
        AS is_fragment
FROM indented
GROUP BY source, opening;

INSERT INTO span_fragments SELECT $file, source, first_line, opening > 0, whole FROM gathered WHERE is_fragment;

CREATE OR REPLACE TEMP VIEW documents AS
SELECT $file AS file, *, span_encoding(text) AS encoding FROM (
    SELECT first_line AS line, whole AS text FROM gathered WHERE NOT is_fragment
    UNION ALL
    -- A logger may have put its prefix before the document.
    SELECT line, text[greatest(strpos(text, '{"'), 1):] FROM block ANTI JOIN indented USING (line)
);

-- name: claimed
SELECT line FROM block ANTI JOIN indented USING (line) WHERE span_encoding(text) IS NOT NULL
UNION ALL
SELECT line FROM indented JOIN gathered
    ON gathered.opening = indented.opening AND gathered.source IS NOT DISTINCT FROM indented.source
WHERE is_fragment OR span_encoding(whole) IS NOT NULL

-- name: across_blocks
CREATE OR REPLACE TEMP VIEW documents AS
SELECT file, min(line) AS line, string_agg(part, '' ORDER BY line) AS text, CASE
    -- The console's output may be cut before the span's ids.
    WHEN regexp_matches(text, '^\{(\s*"name"|$)') AND NOT json_valid(text) AND file IN (SELECT file FROM spans)
        THEN 'console'
    ELSE span_encoding(text)
END AS encoding
FROM (
    SELECT *, count(*) FILTER (opens) OVER (PARTITION BY file, source ORDER BY line) AS document
    FROM span_fragments
)
GROUP BY file, source, document;
