CREATE TEMP TABLE block AS
SELECT
    $1 + generate_subscripts(texts, 1) AS line,
    unnest(texts) AS text,
    NULL::UBIGINT AS host,
    NULL::UBIGINT AS source,
    NULL::BIGINT AS stamp,
    NULL::BOOLEAN AS zoned,
    NULL::INTEGER AS resolution
FROM (SELECT string_split($2, chr(10)) AS texts);
