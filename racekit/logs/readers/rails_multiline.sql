-- A statement's later lines have no prefix. They are appended to its first.
UPDATE block SET text = text || if(ends_with(text, 'ms)'), '  ', ' ') || rest
FROM (
    SELECT min(line) - 1 AS head, string_agg(trim(text), ' ' ORDER BY line) AS rest
    FROM (
        SELECT line, text, line - row_number() OVER (ORDER BY line) AS run
        FROM block WHERE rails_continues(text)
    )
    GROUP BY run
)
WHERE line = head AND contains(text, 'ms)');
