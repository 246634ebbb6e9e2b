-- With no SQL, nothing shows whether a job's table is on the request's connection.
UPDATE events SET in_transaction = NULL
WHERE deferrable_enqueue AND NOT in_transaction AND file IN (FROM rails_without_sql);

-- And only the request's path says what a bare argument is: 1015 in /orders/1015/checkout.
UPDATE events SET entity = named.type || events.entity
FROM (
    SELECT
        enqueue.file,
        enqueue.line,
        string_split(rails_before(request.label, '?'), '/') AS path,
        noun(path[list_position(path, enqueue.entity[2:]) - 1]) AS type
    FROM events AS enqueue JOIN events AS request USING (file, actor)
    WHERE enqueue.deferrable_enqueue AND enqueue.entity LIKE '=%' AND enqueue.actor_guess IS NULL
        AND request.kind IS NULL AND request.label LIKE '/%' AND file IN (FROM rails_without_sql)
) AS named
WHERE events.file = named.file AND events.line = named.line AND named.type <> '';
