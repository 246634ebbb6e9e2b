SELECT line, try_cast(regexp_extract(text, '"racekit":\s*(\d+)', 1) AS INTEGER) AS version
FROM block
WHERE version > ?
ORDER BY line
LIMIT 1
