INSERT INTO lines
SELECT $file, $before + generate_subscripts(texts, 1), unnest(texts)
FROM (SELECT string_split($block, chr(10)) AS texts);
