-- What racekit left in a job table of version 1, as pg_dump wrote it: finished, dead, retrying,
-- scheduled and waiting jobs, with keys and without.
DELETE FROM racekit_schema;
CREATE TABLE IF NOT EXISTS racekit_history_2026_12 PARTITION OF racekit_history
FOR VALUES FROM ('2026-12-01Z') TO ('2027-01-01Z');
INSERT INTO racekit_dead_jobs VALUES (3, '2026-12-31 13:31:16.003428+00', '2026-12-31 13:31:15.042499+00', 1, 0, 'default', 'dead', '3', NULL, 'Traceback (most recent call last):
  File "racekit/fixes/queue/batch.py", line 95, in _perform
    if (result := handler(job)) is not None and isawaitable(result):
                  ^^^^^^^^^^^^
  File "old.py", line 7, in fail
    def fail(j): raise ValueError("no such order")
                 ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
ValueError: no such order
', '2026-12-31 13:31:15.072993+00');
INSERT INTO racekit_dead_jobs VALUES (4, '2026-12-31 13:31:15.997342+00', '2026-12-31 13:31:15.044817+00', 1, 0, 'default', 'dead', '4', 'dead-key', 'Traceback (most recent call last):
  File "racekit/fixes/queue/batch.py", line 95, in _perform
    if (result := handler(job)) is not None and isawaitable(result):
                  ^^^^^^^^^^^^
  File "old.py", line 7, in fail
    def fail(j): raise ValueError("no such order")
                 ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
ValueError: no such order
', '2026-12-31 13:31:15.074876+00');
INSERT INTO racekit_history VALUES (1, '2026-12-31 13:31:14.997353+00', '2026-12-31 13:31:15.027902+00', 0, 0, 'default', 'finished', '{"order":1}');
INSERT INTO racekit_history VALUES (2, '2026-12-31 13:31:14.997353+00', '2026-12-31 13:31:15.038118+00', 0, 0, 'default', 'finished', '["\u00e9",null]');
INSERT INTO racekit_jobs OVERRIDING SYSTEM VALUE VALUES (5, '2122-01-24 18:51:15.103721+00', '2026-12-31 13:31:15.078183+00', 1, 0, 'default', 'retrying', '5', 'retrying-key', 'Traceback (most recent call last):
  File "racekit/fixes/queue/batch.py", line 95, in _perform
    if (result := handler(job)) is not None and isawaitable(result):
                  ^^^^^^^^^^^^
  File "old.py", line 7, in fail
    def fail(j): raise ValueError("no such order")
                 ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
ValueError: no such order
');
INSERT INTO racekit_jobs OVERRIDING SYSTEM VALUE VALUES (6, '2200-01-01 00:00:00+00', '2026-12-31 13:31:15.108342+00', 0, 0, 'default', 'scheduled', '6', NULL, NULL);
INSERT INTO racekit_jobs OVERRIDING SYSTEM VALUE VALUES (7, '2020-01-01 00:00:00+00', '2026-12-31 13:31:15.116572+00', 0, 0, 'default', 'waiting', '7', NULL, NULL);
INSERT INTO racekit_jobs OVERRIDING SYSTEM VALUE VALUES (8, '2020-01-01 00:00:00+00', '2026-12-31 13:31:15.121296+00', 0, 0, 'default', 'waiting', '8', 'waiting-key', NULL);
INSERT INTO racekit_jobs OVERRIDING SYSTEM VALUE VALUES (9, '2020-01-01 00:00:00+00', '2026-12-31 13:31:15.122581+00', 0, 0, 'mail', 'waiting', '9', NULL, NULL);
INSERT INTO racekit_received VALUES ('a-message', '2026-12-31 13:31:15.12286+00');
INSERT INTO racekit_schema VALUES (1, '15708bf1-8209-4151-852b-6815764bc355');
SELECT pg_catalog.setval('racekit_jobs_id_seq', 9, true);
