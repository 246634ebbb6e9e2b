-- A last line with no line break may have been cut. It is left out if it then says something else.
UPDATE events AS last SET kind = NULL, job_key = NULL
WHERE file = $file AND line = $line AND kind IS NOT NULL AND EXISTS (
    FROM events AS other
    WHERE other.kind IS NOT NULL AND (
        -- ROLLBACK begins ROLLBACK TO SAVEPOINT, and one savepoint's name can begin another's.
        last.kind IN ('rollback', 'rollback-to') AND regexp_matches($text, '(?i)rollback[\w "]*$')
            AND other.kind = 'savepoint' AND other.actor = last.actor
        OR cut_from(last.entity, other.entity, $text)
        OR cut_from(last.state, other.state, $text)
    )
);
