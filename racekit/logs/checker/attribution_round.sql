-- Pairs an attempt with a burst where each is clearly the other's best. Each pair that is made
-- takes a rival away from others, so this is run a few times.
INSERT INTO matches
WITH free AS (
    FROM fits
    ANTI JOIN matches USING (attempt)
    ANTI JOIN matches AS taken USING (actor, read_place)
),
ranked AS (
    SELECT
        *,
        row_number() OVER for_attempt = 1 AND row_number() OVER for_burst = 1 AS best,
        first_value(entity) OVER for_attempt AS best_entity,
        lead(misfit) OVER for_burst AS rival_attempt
    FROM free
    WINDOW
        for_attempt AS (PARTITION BY attempt ORDER BY misfit, actor),
        for_burst AS (PARTITION BY actor, read_place ORDER BY misfit, attempt)
)
SELECT * EXCLUDE (best, best_entity, rival_attempt)
FROM ranked
QUALIFY best AND coalesce(
    least(rival_attempt, min(misfit) FILTER (entity <> best_entity) OVER (PARTITION BY attempt))
        > misfit * 1.5 + 2000,
    true
);
