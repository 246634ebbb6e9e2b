-- The stretches of each transaction that a rollback-to undid. Names repeat and shadow each other,
-- so only replaying the stack, newest first, tells which savepoint is meant. A name that is not
-- on the stack was set before the log begins, below everything that is.
CREATE MACRO depth(stack, name) AS coalesce(list_position(stack.names, name), len(stack.names) + 1);

INSERT INTO undone
WITH moves AS (
    SELECT
        transaction,
        -- list_reduce wants its state and its items to be of one type.
        list({
            'kind': kind::VARCHAR, 'names': [label], 'positions': [id],
            'stretches': []::BIGINT[][]
        } ORDER BY id) AS moves
    FROM steps
    WHERE kind IN ('savepoint', 'release', 'rollback-to')
    GROUP BY transaction
    HAVING bool_or(kind = 'rollback-to')
),
replayed AS (
    SELECT transaction, unnest(list_reduce(
        moves,
        lambda stack, step: {
            'kind': step.kind,
            'names': if(
                step.kind = 'savepoint',
                step.names || stack.names,
                stack.names[depth(stack, step.names[1]) + (step.kind = 'release')::INTEGER:]
            ),
            'positions': if(
                step.kind = 'savepoint',
                step.positions || stack.positions,
                stack.positions[depth(stack, step.names[1]) + (step.kind = 'release')::INTEGER:]
            ),
            'stretches': if(
                step.kind = 'rollback-to',
                stack.stretches
                    || [[coalesce(stack.positions[depth(stack, step.names[1])], 0), step.positions[1]]],
                stack.stretches
            )
        },
        {'kind': '', 'names': []::VARCHAR[], 'positions': []::BIGINT[], 'stretches': []::BIGINT[][]}
    ).stretches) AS stretch
    FROM moves
)
SELECT transaction, stretch[1], stretch[2] FROM replayed;
