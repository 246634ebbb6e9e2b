-- How many reads of a row came while another connection held an uncommitted write to it.
WITH writes AS (
    SELECT write.actor, write.entity, write.stamp, ending.stamp AS ended
    FROM (FROM statements WHERE kind = 'write' AND leaves_open AND NOT ends_with(entity, '=')) AS write
    ASOF JOIN (FROM statements WHERE kind IN ('commit', 'rollback')) AS ending
        ON ending.actor = write.actor AND write.place < ending.place
)
SELECT count(*)
FROM (FROM statements WHERE kind = 'read') AS read
ASOF JOIN writes AS write ON write.entity = read.entity AND read.stamp >= write.stamp
WHERE read.actor <> write.actor AND read.stamp < ended;
