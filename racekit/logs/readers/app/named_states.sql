-- `order_paid` wrote the state `paid` only if that is a state which jobs are seen to read.
UPDATE events SET state = label
WHERE kind = 'write' AND state IS NULL
    AND label IN (SELECT DISTINCT state FROM events WHERE kind = 'observed');
