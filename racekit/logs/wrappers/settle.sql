-- An inner wrapper was nearer to the event, so its host and time replace an outer one's.
CREATE OR REPLACE TEMP TABLE block AS
WITH timed AS MATERIALIZED (
    SELECT
        * EXCLUDE (stamp, zoned, resolution),
        stamp AS outer_stamp, zoned AS outer_zoned, resolution AS outer_resolution,
        $stamp_columns
    FROM peeled
)
SELECT
    line,
    coalesce(replace(cleaned(rtrim(message, chr(13) || chr(10))), chr(10), ' '), text) AS text,
    if(message IS NULL OR said_host IS NULL, host, hash(said_host)) AS host,
    if(message IS NULL OR said_source IS NULL, source, hash(source, said_source)) AS source,
    if(message IS NULL OR stamp IS NULL, outer_stamp, stamp)::BIGINT AS stamp,
    if(message IS NULL OR timed.stamp IS NULL, outer_zoned, zoned)::BOOLEAN AS zoned,
    if(message IS NULL OR timed.stamp IS NULL, outer_resolution, resolution)::INTEGER AS resolution
FROM timed;
