CREATE OR REPLACE TEMP TABLE records AS
SELECT
    line, host, source, stamp, zoned, resolution, $fields,
    $event AS event,
    CASE WHEN whole THEN hash($event, $absences) END AS shape,
    least(strlen(text) // 8, 99)::UTINYINT AS size
FROM ($parsed);
