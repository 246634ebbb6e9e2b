CREATE OR REPLACE TEMP TABLE meanings AS
SELECT unnest(json_transform(?, '[{
    "shape": "UBIGINT", "kind": "VARCHAR", "of_job": "BOOLEAN", "entity_field": "INTEGER",
    "prefix": "VARCHAR", "state_field": "INTEGER", "said_state": "VARCHAR",
    "said_outcome": "VARCHAR", "said_job": "VARCHAR", "said_label": "VARCHAR",
    "inserted": "BOOLEAN", "after_commit": "BOOLEAN", "deferrable_enqueue": "BOOLEAN"
}]'), recursive := true);
