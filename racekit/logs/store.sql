-- The database that holds `events`. DuckDB compresses inserts only in one that has a file.
-- Nobody reopens the file, so it needs no log and no last checkpoint.
ATTACH $path AS store (RECOVERY_MODE no_wal_writes);
PRAGMA disable_checkpoint_on_shutdown;
