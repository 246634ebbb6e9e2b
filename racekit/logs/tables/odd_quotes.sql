-- Only a line with an odd number of quotes can begin or end a record that has line breaks.
SELECT line, regexp_full_match(text, $opens), regexp_full_match(text, $closes)
FROM block
WHERE (strlen(text) - strlen(replace(text, '"', ''))) % 2 = 1
ORDER BY line;
