-- A unit is one request, one run of a job, or whatever else a service's topmost span stands for.

-- name: broken
SELECT DISTINCT file FROM spans WHERE id IS NULL;

-- name: units
-- Each span of the traces that have a job, once. `place` is its order in the files.
CREATE TEMP TABLE nodes AS
WITH once AS (
    SELECT min(rowid) AS place FROM spans
    WHERE id IS NOT NULL AND trace IN (SELECT trace FROM spans WHERE role IN ('producer', 'consumer'))
    GROUP BY id
),
own AS MATERIALIZED (
    SELECT rowid AS place, id, parent, trace, role, service, statement FROM spans WHERE rowid IN (FROM once)
)
SELECT
    span.* EXCLUDE (statement),
    span.role = 'consumer' OR above.id IS NULL OR above.service <> span.service
        OR (span.role = 'server' AND above.role = 'call') AS is_top,
    -- A request's or a job's parent may be in a service that was not exported.
    span.parent IS NOT NULL AND above.id IS NULL AND span.role NOT IN ('server', 'consumer') AS is_orphan,
    CASE WHEN span.role = 'statement' THEN CASE upper(span.statement[:5])
        WHEN 'BEGIN' THEN 1 WHEN 'START' THEN 1 WHEN 'COMMI' THEN 2 WHEN 'ROLLB' THEN 2
    END END AS boundary
FROM own AS span LEFT JOIN own AS above ON above.id = span.parent;

-- What each span with children passes down: its unit, the nearest span that holds a whole
-- transaction, and the producer that it is part of.
CREATE TEMP TABLE branches AS
WITH RECURSIVE parents AS MATERIALIZED (
    SELECT id, parent, role, is_top, holds_transaction
    FROM nodes JOIN (
        SELECT parent AS id, bit_or(boundary) = 3 AS holds_transaction FROM nodes GROUP BY parent
    ) USING (id)
),
lower_parents AS MATERIALIZED (FROM parents WHERE NOT is_top),
walk AS (
    SELECT id, id AS unit, id AS branch, if(role = 'producer', id, NULL) AS producer FROM parents WHERE is_top
    UNION ALL
    SELECT
        span.id, walk.unit,
        if(holds_transaction, span.id, walk.branch),
        if(span.role = 'producer', span.id, walk.producer)
    FROM lower_parents AS span JOIN walk ON walk.id = span.parent
)
FROM walk;

-- The spans that matter, each with its unit.
CREATE TEMP TABLE placed AS
SELECT
    spans.*, place, is_top,
    if(is_top, spans.id, coalesce(above.unit, spans.id)) AS unit,
    if(is_top, spans.id, coalesce(above.branch, spans.id)) AS branch,
    if(is_top, NULL, above.producer) AS producer,
    above.producer AS sender,
    -- Spans that are each other's parents have no top.
    is_orphan OR (NOT is_top AND above.id IS NULL) AS is_orphan
FROM (SELECT place, is_top, is_orphan FROM nodes) AS node
JOIN spans ON spans.rowid = place
LEFT JOIN branches AS above ON above.id = spans.parent
WHERE spans.role <> 'other' OR is_top OR dropped OR sampled OR job_id IS NOT NULL;

DROP TABLE nodes;
DROP TABLE branches;

-- What each service's times were cut down to, in microseconds.
CREATE TEMP TABLE ticks AS
SELECT service, CASE
    WHEN bool_and(began % 1000000 = 0) THEN 1000000
    WHEN any_value(language) = 'nodejs' OR avg((began % 1000 = 0)::INTEGER) > 0.2 THEN 1000
    ELSE 1
END AS tick
FROM spans GROUP BY service;

CREATE TEMP TABLE units AS
WITH contents AS (
    SELECT
        unit,
        coalesce(bool_or(dropped), false) AS dropped,
        coalesce(bool_or(sampled), false) AS sampled,
        -- RQ and Active Job put a job's error on a span below its consumer.
        arg_min({'error': error, 'not_found': not_found}, [(error IS NULL)::INTEGER, began])
            FILTER (failed AND (is_top OR role = 'other' AND job_id IS NOT NULL)) AS failure,
        min(began) FILTER (role = 'call') AS first_call
    FROM placed GROUP BY unit
),
torn AS (SELECT DISTINCT trace, service FROM placed WHERE is_orphan)
SELECT
    contents.*, role, began, ended, service, language, host, instance, pooled, path, job_id, file, line, tick,
    torn.trace IS NOT NULL AS torn
FROM contents
JOIN placed AS top ON top.id = contents.unit
JOIN ticks USING (service)
LEFT JOIN torn USING (trace, service);
