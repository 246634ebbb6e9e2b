-- Each encoding's query gives the same columns, and `keep` takes from them what the later steps need.
-- A document that cannot be parsed gives one row of NULLs.

-- name: definitions
CREATE MACRO span_encoding(text) AS CASE
    WHEN starts_with(text, '{"resourceSpans"') THEN 'otlp'
    WHEN contains(text, '"spanID"') AND contains(text, '"operationName"') THEN 'jaeger'
    WHEN regexp_matches(text, '"span_id": ?"0x') AND contains(text, '"parent_id"') THEN 'console'
    WHEN regexp_matches(text, '"resource_?[sS]pans"') THEN 'otlp'
    WHEN contains(text, '"startTimeUnixNano"') AND contains(text, '"spanId"')
        AND NOT contains(text, '"dataPoints"') THEN 'otlp'
END;

-- A span in an indented document is cited by the line of its start.
CREATE MACRO with_line(text, line) AS CASE WHEN contains(text, '"startTime')
    THEN regexp_replace(text, '("startTime(?:UnixNano)?"\s*:)', '"@line":' || line || ',\1', 'g')
    ELSE text END;

-- Tempo writes ids in base64, Python's console puts 0x before them, and Jaeger drops leading zeros.
CREATE MACRO hex_id(id) AS nullif(ltrim(
    CASE WHEN ends_with(id, '=') THEN lower(hex(try(from_base64(translate(id, '-_', '+/'))))) ELSE lower(id) END,
    '0x'
), '');
CREATE MACRO hash_of(text) AS nullif(hash(text), hash(NULL::VARCHAR));
CREATE MACRO span_key(trace, span) AS hash_of(trace || '/' || span);

CREATE MACRO attribute(names, texts, name) AS texts[list_position(names, name)];
CREATE MACRO otlp_texts(attributes) AS list_transform(attributes, lambda a: coalesce(
    a.value.stringValue, a.value.intValue, a.value.doubleValue, a.value.arrayValue
));
CREATE MACRO keys_of(attributes) AS list_transform(attributes, lambda a: a.key);
CREATE MACRO values_of(attributes) AS list_transform(attributes, lambda a: a.value);

CREATE MACRO origin(names, texts) AS {
    'service': hash(attribute(names, texts, 'service.name'), attribute(names, texts, 'telemetry.sdk.language')),
    'language': attribute(names, texts, 'telemetry.sdk.language'),
    'host': hash_of(nullif(coalesce(
        attribute(names, texts, 'k8s.node.name'), attribute(names, texts, 'host.name'),
        attribute(names, texts, 'host.id'), attribute(names, texts, 'hostname'),
        attribute(names, texts, 'k8s.pod.name')
    ), 'localhost')),
    'instance': hash(attribute(names, texts, 'service.instance.id'), attribute(names, texts, 'process.pid'))
};

CREATE TABLE span_fragments (file INTEGER, source UBIGINT, line BIGINT, opens BOOLEAN, part VARCHAR);

-- Times are in microseconds. Every UBIGINT is a hash.
CREATE TABLE store.spans (
    file INTEGER,
    line BIGINT,
    -- NULL for what could not be read.
    id UBIGINT,
    parent UBIGINT,
    trace UBIGINT,
    -- A `call` goes to another service, `connect` takes a connection to the database, and a `block`
    -- is the code that Active Record runs in a transaction.
    role ENUM ('server', 'producer', 'consumer', 'statement', 'connect', 'block', 'call', 'other'),
    began BIGINT,
    ended BIGINT,
    service UBIGINT,
    language VARCHAR,
    host UBIGINT,
    instance UBIGINT,
    -- Grafana's download gives all of a service's spans the host of the first.
    pooled BOOLEAN,
    scope VARCHAR,
    failed BOOLEAN,
    -- The error's type. Its message may quote a parameter, so only `not_found` is kept of that.
    error VARCHAR,
    not_found BOOLEAN,
    -- The span says that some of it was dropped, or that it is one of a sample.
    dropped BOOLEAN,
    sampled BOOLEAN,
    path VARCHAR,
    statement VARCHAR,
    parameters VARCHAR,
    database UBIGINT,
    trace_id VARCHAR,
    links UBIGINT[],
    job VARCHAR,
    job_id VARCHAR,
    -- The id that Active Job's backend gave the same job.
    backend_id VARCHAR,
    batch_size INTEGER,
    outcome outcome,
    -- The queue may keep the job to itself until the commit.
    may_hold BOOLEAN
);

-- name: otlp
WITH batches AS (
    SELECT file, line, partial, pooled, unnest(coalesce(try(json_transform(standard, '{"resourceSpans": [{
        "resource": {"attributes": $attributes},
        "scopeSpans": [{"scope": {"name": "VARCHAR"}, "spans": [{
            "@line": "BIGINT", "traceId": "VARCHAR", "spanId": "VARCHAR", "parentSpanId": "VARCHAR",
            "traceState": "VARCHAR", "name": "VARCHAR", "kind": "VARCHAR",
            "startTimeUnixNano": "BIGINT", "endTimeUnixNano": "BIGINT", "attributes": $attributes,
            "events": [{"name": "VARCHAR", "attributes": [{"key": "VARCHAR", "value": {"stringValue": "VARCHAR"}}]}],
            "links": [{"traceId": "VARCHAR", "spanId": "VARCHAR"}], "status": {"code": "VARCHAR"},
            "droppedAttributesCount": "BIGINT", "droppedEventsCount": "BIGINT", "droppedLinksCount": "BIGINT"
        }]}]
    }]}')).resourceSpans, [NULL])) AS batch
    FROM (
        SELECT
            file, line,
            starts_with(text, '{"resourceSpans"') AND NOT contains(text, 'LibrarySpans"') AS is_standard,
            CASE WHEN is_standard THEN false ELSE regexp_matches(text, '"status":\s*"PARTIAL"') END AS partial,
            CASE WHEN is_standard THEN false
                ELSE contains(text, 'LibrarySpans"') AND regexp_matches(text, '"startTimeUnixNano":\s*\d')
            END AS pooled,
            CASE WHEN is_standard THEN text
            -- Java's logging exporter writes each batch by itself.
            WHEN starts_with(text, '{"resource":') THEN '{"resourceSpans":[' || text || ']}'
            ELSE '{"resourceSpans":' || replace(replace(
                list_filter(try(json_extract_string(
                    text, ['resourceSpans', 'batches', '/trace/resourceSpans', '/trace/batches', '/result/resourceSpans']
                )), lambda found: found IS NOT NULL)[1],
                '"instrumentationLibrarySpans"', '"scopeSpans"'), '"instrumentationLibrary"', '"scope"'
            ) || '}' END AS standard
        FROM documents WHERE encoding = 'otlp'
    )
),
scopes AS (
    SELECT
        file, line, partial, pooled,
        origin(keys_of(batch.resource.attributes), otlp_texts(batch.resource.attributes)) AS origin,
        unnest(CASE WHEN batch IS NULL THEN [NULL] ELSE batch.scopeSpans END) AS scoped
    FROM batches
),
listed AS (
    SELECT
        file, line, partial, pooled, origin, scoped.scope.name AS scope,
        unnest(CASE WHEN scoped IS NULL THEN [NULL] ELSE scoped.spans END) AS span
    FROM scopes
)
SELECT
    file, coalesce(span."@line", line) AS line, origin, pooled, scope,
    span.traceId AS trace_id,
    span.spanId AS span_id,
    span.parentSpanId AS parent_id,
    span.name AS name,
    CASE split_part(span.kind, '.', 1)
        WHEN '2' THEN 'server' WHEN '3' THEN 'client' WHEN '4' THEN 'producer' WHEN '5' THEN 'consumer'
        ELSE lower(replace(span.kind, 'SPAN_KIND_', ''))
    END AS kind,
    span.startTimeUnixNano // 1000 AS began,
    span.endTimeUnixNano // 1000 AS ended,
    span.status.code IN ('2', '2.0', 'STATUS_CODE_ERROR') AS has_error,
    keys_of(span.attributes) AS names,
    otlp_texts(span.attributes) AS texts,
    -- Grafana's download may leave out the events' names.
    list_transform(list_filter(span.events, lambda e: e.name = 'exception' OR (
        e.name = '' AND list_has_any(keys_of(e.attributes), ['exception.type', 'exception.message'])
    )), lambda e: {
        'type': list_filter(e.attributes, lambda a: a.key = 'exception.type')[1].value.stringValue,
        'message': list_filter(e.attributes, lambda a: a.key = 'exception.message')[1].value.stringValue
    })[1] AS exception,
    list_transform(span.links, lambda link: span_key(hex_id(link.traceId), hex_id(link.spanId))) AS links,
    partial OR greatest(span.droppedAttributesCount, span.droppedEventsCount, span.droppedLinksCount) > 0
        AS dropped,
    span.traceState AS trace_state
FROM listed

-- name: attributes
[{"key": "VARCHAR", "value": {
    "stringValue": "VARCHAR", "intValue": "VARCHAR", "doubleValue": "VARCHAR", "arrayValue": "VARCHAR"
}}]

-- name: jaeger
WITH traces AS (
    SELECT file, line, unnest(coalesce(try(json_transform(
        coalesce(try(text ->> 'data'), '[' || text || ']'),
        '[{"processes": "JSON", "spans": [{
            "@line": "BIGINT", "traceID": "VARCHAR", "spanID": "VARCHAR", "parentSpanID": "VARCHAR",
            "operationName": "VARCHAR", "startTime": "BIGINT", "duration": "BIGINT",
            "references": [{"refType": "VARCHAR", "traceID": "VARCHAR", "spanID": "VARCHAR"}],
            "tags": [{"key": "VARCHAR", "value": "VARCHAR"}],
            "logs": [{"fields": [{"key": "VARCHAR", "value": "VARCHAR"}]}],
            "processID": "VARCHAR", "warnings": "VARCHAR",
            "process": {"serviceName": "VARCHAR", "tags": [{"key": "VARCHAR", "value": "VARCHAR"}]}
        }]}]'
    )), [NULL])) AS trace
    FROM documents WHERE encoding = 'jaeger'
),
listed AS (
    SELECT
        file, line,
        json_keys(trace.processes) AS process_ids,
        json_transform(
            to_json(trace.processes -> '$.*'),
            '[{"serviceName": "VARCHAR", "tags": [{"key": "VARCHAR", "value": "VARCHAR"}]}]'
        ) AS processes,
        unnest(coalesce(trace.spans, [NULL])) AS span
    FROM traces
),
placed AS (
    SELECT
        file, line, span,
        coalesce(span.process, attribute(process_ids, processes, span.processID)) AS process,
        keys_of(span.tags) AS names,
        values_of(span.tags) AS texts,
        coalesce(list_filter(
            span.references, lambda r: r.refType = 'CHILD_OF' AND hex_id(r.traceID) = hex_id(span.traceID)
        )[1].spanID, span.parentSpanID) AS parent_id
    FROM listed
)
SELECT
    file, coalesce(span."@line", line) AS line,
    origin(
        -- Jaeger may have moved the span to fit its parent, so its times are no longer its host's.
        ['service.name', if(contains(span.warnings, 'were adjusted'), 'k8s.node.name', '')] || coalesce(keys_of(process.tags), []),
        [process.serviceName, 'adjusted'] || coalesce(values_of(process.tags), [])
    ) AS origin,
    false AS pooled,
    coalesce(attribute(names, texts, 'otel.scope.name'), attribute(names, texts, 'otel.library.name')) AS scope,
    span.traceID AS trace_id,
    span.spanID AS span_id,
    parent_id,
    span.operationName AS name,
    attribute(names, texts, 'span.kind') AS kind,
    span.startTime AS began,
    span.startTime + span.duration AS ended,
    attribute(names, texts, 'error') = 'true' OR attribute(names, texts, 'otel.status_code') = 'ERROR' AS has_error,
    names,
    texts,
    list_filter(list_transform(span.logs, lambda log: {
        'type': pair_value(log.fields, ['exception.type', 'error.kind']),
        'message': pair_value(log.fields, ['exception.message', 'error.object'])
    }), lambda e: coalesce(e.type, e.message) IS NOT NULL)[1] AS exception,
    list_transform(
        list_filter(span.references, lambda r: r.spanID IS DISTINCT FROM parent_id), lambda r: span_key(hex_id(r.traceID), hex_id(r.spanID))
    ) AS links,
    len(list_filter(span.tags, lambda tag: starts_with(tag.key, 'otel.dropped_') AND tag.value <> '0')) > 0 AS dropped,
    attribute(names, texts, 'w3c.tracestate') AS trace_state
FROM placed

-- name: console
SELECT
    file, line,
    origin(json_keys(resource), resource ->> '$.*') AS origin,
    false AS pooled,
    NULL::VARCHAR AS scope,
    span.context.trace_id AS trace_id,
    span.context.span_id AS span_id,
    span.parent_id AS parent_id,
    span.name AS name,
    lower(replace(span.kind, 'SpanKind.', '')) AS kind,
    epoch_us(try_cast(span.start_time AS TIMESTAMP)) AS began,
    epoch_us(try_cast(span.end_time AS TIMESTAMP)) AS ended,
    span.status.status_code = 'ERROR' AS has_error,
    json_keys(span.attributes) AS names,
    span.attributes ->> '$.*' AS texts,
    list_transform(list_filter(span.events, lambda e: e.name = 'exception'), lambda e: {
        'type': e.attributes."exception.type", 'message': e.attributes."exception.message"
    })[1] AS exception,
    list_transform(span.links, lambda link: span_key(hex_id(link.context.trace_id), hex_id(link.context.span_id))) AS links,
    false AS dropped,
    regexp_replace(span.context.trace_state, 'key=ot, value=', ',ot=') AS trace_state
FROM (
    -- In old versions the resource is its attributes.
    SELECT file, line, coalesce(span.resource -> 'attributes', span.resource) AS resource, span
    FROM (
        SELECT file, line, try(json_transform(text, '{
            "name": "VARCHAR", "kind": "VARCHAR", "parent_id": "VARCHAR",
            "context": {"trace_id": "VARCHAR", "span_id": "VARCHAR", "trace_state": "VARCHAR"},
            "start_time": "VARCHAR", "end_time": "VARCHAR", "status": {"status_code": "VARCHAR"},
            "attributes": "JSON", "resource": "JSON",
            "events": [{"name": "VARCHAR", "attributes": {"exception.type": "VARCHAR", "exception.message": "VARCHAR"}}],
            "links": [{"context": {"trace_id": "VARCHAR", "span_id": "VARCHAR"}}]
        }')) AS span
        FROM documents WHERE encoding = 'console'
    )
)

-- name: keep
-- Where two names are tried, they are the new and the old one of the semantic conventions.
INSERT INTO spans BY NAME
WITH decoded AS (
    $decoded
),
described AS (
    SELECT
        * REPLACE (hex_id(trace_id) AS trace_id, hex_id(span_id) AS span_id, hex_id(parent_id) AS parent_id),
        coalesce(attribute(names, texts, 'db.system.name'), attribute(names, texts, 'db.system')) AS db_system,
        coalesce(attribute(names, texts, 'db.query.text'), attribute(names, texts, 'db.statement')) AS db_words,
        -- Ruby puts a notice in the place of a long statement.
        CASE WHEN db_words <> '' AND NOT starts_with(db_words, 'SQL ') THEN db_words END AS db_text,
        -- These spans need not name a database.
        CASE name
            WHEN 'sql.conn.begin_tx' THEN 'BEGIN' WHEN 'sql.tx.commit' THEN 'COMMIT' WHEN 'sql.tx.rollback' THEN 'ROLLBACK'
            WHEN 'prisma:client:start_transaction' THEN 'BEGIN'
        END AS boundary,
        coalesce(
            attribute(names, texts, 'messaging.operation.type'), attribute(names, texts, 'messaging.operation')
        ) AS operation
    FROM decoded
),
sorted AS (
    SELECT
        *,
        CASE
            WHEN kind IN ('server', 'producer') THEN kind
            -- A poll of the queue runs no job.
            WHEN kind = 'consumer' THEN CASE
                WHEN operation IN ('receive', 'settle') AND coalesce(len(links), 0) = 0
                THEN 'other' ELSE kind
            END
            WHEN db_system IN (
                'redis', 'valkey', 'memcached', 'mongodb', 'elasticsearch', 'opensearch', 'cassandra',
                'clickhouse', 'dynamodb', 'aws.dynamodb', 'couchbase', 'couchdb', 'cosmosdb', 'neo4j'
            ) THEN 'other'
            -- Some drivers give the text both when they prepare a statement and when they run it.
            WHEN lower(split_part(name, ' ', 1)) IN ('prepare', 'sql.conn.prepare') THEN 'other'
            -- A Go driver that declines a statement is given it again, prepared.
            WHEN starts_with(exception.message, 'driver: skip fast-path') THEN 'other'
            WHEN db_text IS NOT NULL OR boundary IS NOT NULL THEN 'statement'
            WHEN db_system IS NOT NULL
                THEN if(regexp_matches(name, '(?i)(connect|connection|acquire)$|^connect\b'), 'connect', 'statement')
            WHEN name = 'ActiveRecord.transaction' THEN 'block'
            WHEN kind IS DISTINCT FROM 'client' THEN 'other'
            WHEN operation IN ('send', 'publish') THEN 'producer'
            WHEN list_has_any(names, ['http.request.method', 'http.method', 'rpc.system', 'rpc.system.name']) THEN 'call'
            ELSE 'other'
        END AS role,
        role IN ('producer', 'consumer') AS is_message,
        attribute(names, texts, 'celery.state') AS celery_state
    FROM described
)
SELECT
    file, line, role, began, origin.*, pooled, scope, dropped,
    greatest(began, ended) AS ended,
    CASE WHEN began > 0 AND sorted.ended BETWEEN began - 1000000 AND 1e17 THEN span_key(trace_id, span_id) END AS id,
    span_key(trace_id, parent_id) AS parent,
    hash(trace_id) AS trace,
    coalesce(has_error OR exception IS NOT NULL OR celery_state IN ('RETRY', 'FAILURE') OR CASE WHEN role = 'server' THEN coalesce(
        attribute(names, texts, 'http.response.status_code'), attribute(names, texts, 'http.status_code')
    ) >= '400' END, false) AS failed,
    exception.type AS error,
    CASE WHEN exception IS NOT NULL OR celery_state = 'RETRY' THEN says_not_found(
        concat_ws(' ', exception.type, exception.message, attribute(names, texts, 'celery.retry.reason'))
    ) END AS not_found,
    CASE WHEN trace_state <> '' THEN regexp_matches(trace_state, '\bot=([^,]*;)?(th:0*[1-9a-f]|p:[1-9])') END
        OR try_cast(attribute(names, texts, 'SampleRate') AS DOUBLE) > 1
        OR try_cast(attribute(names, texts, 'sampler.param') AS DOUBLE) < 1
        OR attribute(names, texts, 'sampler.type') = 'ratelimiting'
        OR list_contains(names, 'tailsampling.policy') AS sampled,
    CASE WHEN role = 'server' THEN coalesce(
        attribute(names, texts, 'url.path'), attribute(names, texts, 'http.target'),
        attribute(names, texts, 'url.full'), attribute(names, texts, 'http.url')
    ) END AS path,
    -- JDBC's COMMIT has no text, and any instrumentation can be told to leave it out.
    CASE WHEN role = 'statement' THEN coalesce(db_text, boundary, coalesce(
        attribute(names, texts, 'db.operation.name'), attribute(names, texts, 'db.operation'),
        regexp_extract(name, '(?i)(?:^|[.:])(begin|commit|rollback)(?:_tx)?\b', 1)
    ) || ' /* no text */') END AS statement,
    CASE WHEN role = 'statement' THEN coalesce(
        attribute(names, texts, 'db.statement.parameters'),
        attribute(names, texts, 'db.postgresql.values'),
        attribute(names, texts, 'pgx.query.parameters'),
        CASE WHEN list_has_any(names, ['db.query.parameter.0', 'db.query.parameter.1']) THEN to_json(list_transform(
            range(len(list_filter(names, lambda name: starts_with(name, 'db.query.parameter.')))),
            lambda place: attribute(
                names, texts, 'db.query.parameter.' || (place + 1 - list_contains(names, 'db.query.parameter.0')::INTEGER)
            )
        ))::VARCHAR END
    ) END AS parameters,
    -- Shards often share a name, and differ only in their server.
    CASE WHEN role = 'statement' THEN hash_of(nullif(concat_ws(
        ' ',
        coalesce(attribute(names, texts, 'db.namespace'), attribute(names, texts, 'db.name')),
        coalesce(attribute(names, texts, 'server.address'), attribute(names, texts, 'net.peer.name'))
    ), '')) END AS database,
    CASE WHEN is_message THEN lpad(trace_id, 32, '0') END AS trace_id,
    CASE WHEN role = 'consumer' THEN links END AS links,
    CASE WHEN is_message THEN coalesce(
        attribute(names, texts, 'celery.task_name'), attribute(names, texts, 'bullmq.job.name'),
        attribute(names, texts, 'messaging.bullmq.job.name'), attribute(names, texts, 'rq.job.function'),
        attribute(names, texts, 'messaging.sidekiq.job_class'), attribute(names, texts, 'messaging.resque.job_class'),
        CASE WHEN attribute(names, texts, 'messaging.system') = 'active_job' THEN attribute(names, texts, 'code.namespace') END,
        attribute(names, texts, 'messaging.destination.name'), attribute(names, texts, 'messaging.destination'),
        name
    ) END AS job,
    CASE WHEN is_message OR failed THEN nullif(coalesce(
        attribute(names, texts, 'messaging.message.id'), attribute(names, texts, 'messaging.message_id'),
        attribute(names, texts, 'bullmq.job.id'), attribute(names, texts, 'rq.job.id')
    ), '') END AS job_id,
    CASE WHEN is_message THEN attribute(names, texts, 'messaging.active_job.message.provider_job_id') END AS backend_id,
    CASE WHEN role = 'producer' THEN try_cast(coalesce(
        attribute(names, texts, 'messaging.batch.message_count'), attribute(names, texts, 'bullmq.job.bulk.count')
    ) AS INTEGER) END AS batch_size,
    CASE celery_state WHEN 'RETRY' THEN 'retry' WHEN 'FAILURE' THEN 'raised' END AS outcome,
    -- Active Job can defer, some queues are tables, and Java's brokers can join the transaction.
    CASE WHEN role = 'producer' THEN list_contains(
        ['active_job', 'delayed_job', 'que', 'pg-boss', 'pgboss', 'graphile-worker', 'oban', 'river', 'procrastinate']
            || if(origin.language IN ('java', 'dotnet'), ['jms', 'kafka', 'rabbitmq', 'activemq'], []),
        attribute(names, texts, 'messaging.system')
    ) END AS may_hold
FROM sorted;
