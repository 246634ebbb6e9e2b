CREATE TABLE rails_nesting AS
SELECT DISTINCT actor FROM (
    SELECT actor FROM events
    WHERE kind IN ('begin', 'commit', 'rollback') AND actor_guess IS NULL
        AND actor IN (SELECT actor FROM events WHERE deferrable_enqueue)
    QUALIFY kind = 'begin' AND lag(kind) OVER (PARTITION BY actor, file ORDER BY stamp, line) = 'begin'
);
