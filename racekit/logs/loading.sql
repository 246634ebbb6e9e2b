-- What the loader does before and after the readers.

-- name: block
-- Python has already mended the bytes and line ends that this reader would reject.
CREATE TEMP TABLE block AS
SELECT
    $before + row_number() OVER () AS line,
    text,
    NULL::UBIGINT AS host,
    NULL::UBIGINT AS source,
    NULL::BIGINT AS stamp,
    NULL::BOOLEAN AS zoned,
    NULL::INTEGER AS resolution
FROM read_csv(
    $path, columns = {text: 'VARCHAR'}, force_not_null = ['text'], delim = chr(1), quote = '',
    escape = '', new_line = '\n', header = false, auto_detect = false, parallel = false,
    max_line_size = $size, buffer_size = $size
);

-- name: spread
-- Without the cast the remainder is taken in 128 bits, which is ten times as slow.
SELECT shortened(text) FROM (
    (FROM block LIMIT 100) UNION ALL (FROM block WHERE hash(line) % (1 + $lines // 300)::UBIGINT = 0)
);

-- name: shapes
-- Of the lines that meet a condition, the first of each shape. Lines of one shape differ only in
-- numbers, ids, paths and addresses, so a reader that knows one of them knows them all.
SELECT shortened(text) FROM block WHERE line IN (
    SELECT min(line) FROM block
    WHERE $condition
    GROUP BY hash(regexp_replace(text, '[\w-]*[\d@][\w.-]*|/[\w./%-]+', '0', 'g'))
)
ORDER BY line;

-- name: has_clue
-- Looking for all the marks takes half as long as the pattern would.
CASE WHEN $has_mark THEN regexp_matches(text, $pattern) END

-- name: drop_understood
DELETE FROM block WHERE line IN (SELECT line FROM events WHERE file = ? AND line > ?);

-- name: drop_cut_last_line
-- A last line with no line break may have been cut. It is left out if it then says something else.
UPDATE events AS last SET kind = NULL, job_key = NULL
WHERE file = $file AND line = $line AND kind IS NOT NULL AND (
    EXISTS (
        FROM events AS other
        WHERE other.kind IS NOT NULL
            AND (cut_from(last.entity, other.entity, $text) OR cut_from(last.state, other.state, $text))
    )
    -- ROLLBACK begins ROLLBACK TO SAVEPOINT, and one savepoint's name can begin another's.
    OR kind IN ('rollback', 'rollback-to') AND regexp_matches($text, '(?i)rollback[\w "]*$') AND (
        SELECT count(*) FILTER (step.kind = 'savepoint') > count(*) FILTER (step.kind = 'release')
            AND (last.kind = 'rollback' OR list(DISTINCT step.label) FILTER (
                step.kind = 'savepoint' AND starts_with(step.label, last.label)
            ) IS DISTINCT FROM [last.label])
        FROM events AS step
        WHERE step.actor = last.actor AND (step.file <> $file OR step.line > (
            SELECT coalesce(max(ending.line), 0) FROM events AS ending
            WHERE ending.actor = last.actor AND ending.kind IN ('commit', 'rollback')
                AND ending.file = $file AND ending.line < $line
        ))
    )
);
