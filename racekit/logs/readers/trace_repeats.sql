CREATE TABLE trace_copies AS
SELECT
    file,
    line,
    first_value({'file': file, 'line': line}) OVER copies AS original,
    first_value(fingerprint) OVER copies = fingerprint AS identical
FROM trace
WINDOW copies AS (PARTITION BY scope, position ORDER BY file, line)
QUALIFY row_number() OVER copies > 1;

INSERT INTO repeats SELECT file, line FROM trace_copies;

DELETE FROM trace USING trace_copies AS copy WHERE trace.file = copy.file AND trace.line = copy.line;

SELECT original, {'file': file, 'line': line}
FROM trace_copies
WHERE NOT identical
ORDER BY file, line
LIMIT 1;
