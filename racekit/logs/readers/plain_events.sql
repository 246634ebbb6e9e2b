-- Plain lines name no transactions and often no jobs, so both are rebuilt around the entity.
INSERT INTO events BY NAME
WITH identified AS (
    SELECT
        * REPLACE (coalesce(entity, first_value(entity IGNORE NULLS) OVER same_id) AS entity),
        CASE WHEN job_id IS NOT NULL THEN
            min(position) FILTER (kind = 'published') OVER same_id
        END AS enqueue_with_same_id
    FROM plain_ordered
    WINDOW same_id AS (
        PARTITION BY scope, actor, job_id ORDER BY position
        ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING
    )
),
neighbours AS (
    SELECT
        *,
        {'position': position, 'state': state, 'open': in_transaction, 'job_id': job_id} AS this,
        last_value(if(kind = 'write', this, NULL) IGNORE NULLS) OVER entity_so_far AS last_write,
        first_value(if(kind = 'write', this, NULL) IGNORE NULLS) OVER entity_ahead AS next_write,
        max(position) FILTER (kind IN ('commit', 'rollback')) OVER entity_so_far AS last_ending,
        count(*) FILTER (kind IN ('commit', 'rollback')) OVER actor_before AS endings_before,
        -- A quick worker can log its start before the publisher logs the enqueue.
        coalesce(
            last_value(if(kind = 'published', this, NULL) IGNORE NULLS) OVER actor_before,
            first_value(if(kind = 'published', this, NULL) IGNORE NULLS) OVER actor_ahead
        ) AS nearest_enqueue,
        count(*) FILTER (kind = 'published') OVER actor_before
            > count(*) FILTER (kind = 'start') OVER actor_before
            OR last_value(kind) OVER actor_before IN ('start', 'observed') AS earlier_job_active,
        count(*) FILTER (kind = 'published') OVER actor_before AS enqueues_before,
        bool_or(job_id IS NULL) OVER (PARTITION BY scope, entity, actor) AS ids_missing,
        if(
            lag(file) OVER entity_so_far = file,
            lag(line) OVER entity_so_far > line,
            lag(time) OVER entity_so_far = time
        ) AS order_in_doubt
    FROM identified
    WINDOW
        entity_so_far AS (PARTITION BY scope, entity ORDER BY position),
        entity_ahead AS (
            PARTITION BY scope, entity ORDER BY position
            ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING
        ),
        actor_before AS (
            PARTITION BY scope, entity, actor ORDER BY position
            ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ),
        actor_ahead AS (
            PARTITION BY scope, entity, actor ORDER BY position
            ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING
        )
),
joined AS (
    SELECT
        *,
        coalesce(last_write.open AND last_write.position > coalesce(last_ending, 0), false)
            AS write_is_open,
        CASE
            WHEN kind = 'write' THEN this
            WHEN kind = 'published' AND in_transaction AND NOT write_is_open THEN next_write
            WHEN kind = 'published' THEN last_write
        END AS needed
    FROM neighbours
)
SELECT
    file, line, scope, position, kind, actor, attempt, entity, effect, outcome, detail,
    in_transaction, job_id,
    false AS numbered,
    actor AS connection,
    CASE WHEN kind IN ('commit', 'rollback') OR (kind = 'write' AND in_transaction) THEN
        concat_ws(' ', actor, entity, endings_before)
    END AS transaction,
    if(of_job, actor, NULL) AS job,
    CASE
        WHEN NOT of_job THEN NULL
        WHEN enqueue_with_same_id IS NOT NULL THEN enqueue_with_same_id::VARCHAR
        WHEN kind = 'published' THEN position::VARCHAR
        WHEN nearest_enqueue IS NOT NULL AND (job_id IS NULL OR nearest_enqueue.job_id IS NULL)
            THEN nearest_enqueue.position::VARCHAR
        ELSE concat_ws(' ', actor, entity, job_id)
    END AS job_key,
    if(kind = 'published', needed.state, state) AS state,
    needed.position::VARCHAR AS change,
    bool_or(order_in_doubt) OVER (PARTITION BY scope, entity)
        OR (kind = 'published' AND NOT write_is_open) AS inferred,
    kind = 'published' AND ids_missing AND enqueues_before > 0 AND earlier_job_active AS ambiguous
FROM joined;

DROP TABLE plain_ordered;
