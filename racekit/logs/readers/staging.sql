-- A line's own stamp is nearer to the event than its wrapper's.
SELECT
    $file AS file,
    claimed.* EXCLUDE (written, stamp, zoned, resolution),
    coalesce(own.stamp, claimed.stamp) AS stamp,
    if(own.stamp IS NULL, claimed.zoned, own.zoned) AS zoned,
    if(own.stamp IS NULL, claimed.resolution, own.resolution) AS resolution
FROM claimed
LEFT JOIN (SELECT line, $stamp_columns FROM claimed WHERE written <> '') AS own USING (line)
