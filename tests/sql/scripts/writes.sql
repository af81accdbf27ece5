CREATE TABLE t (id bigserial PRIMARY KEY, name varchar(5) NOT NULL UNIQUE, n int DEFAULT 7, flag boolean NOT NULL DEFAULT false, payload bytea)
CREATE TABLE t (a int)
CREATE TABLE IF NOT EXISTS t (a int)
INSERT INTO t (name) VALUES ('a'), ('b') RETURNING *
INSERT INTO t VALUES (DEFAULT, 'c', NULL, 't', '\x00ff') RETURNING id, currval('t_id_seq')
INSERT INTO t (id, name) VALUES (10, 'a')
INSERT INTO t (id, name) VALUES (10, NULL)
INSERT INTO t (id, name) VALUES (10, 'too long')
INSERT INTO t (id, name, flag) VALUES (10, 'x', 1)
INSERT INTO t (id, nope) VALUES (10, 1)
INSERT INTO t (id) VALUES (10, 1)
INSERT INTO t (id, name) VALUES (1, 'z'), (11, 'd') ON CONFLICT DO NOTHING RETURNING name
INSERT INTO t (id, name, n) VALUES (12, 'a', 1), (13, 'e', 2) ON CONFLICT (name) DO UPDATE SET n = t.n + EXCLUDED.n RETURNING *
INSERT INTO t (id, name) VALUES (1, 'q') ON CONFLICT (id) DO UPDATE SET name = EXCLUDED.name WHERE t.flag
INSERT INTO t (id, name) VALUES (1, 'q'), (1, 'r') ON CONFLICT (id) DO UPDATE SET n = 0
INSERT INTO t (id, name) VALUES (1, 'q') ON CONFLICT (n) DO NOTHING
SELECT setval('t_id_seq', (SELECT max(id) FROM t)), pg_get_serial_sequence('t', 'id')
INSERT INTO t (name) SELECT name || 'x' FROM t ORDER BY id RETURNING id, name
SELECT setval('t_id_seq', 100, false)
SELECT last_value, is_called FROM t_id_seq
SELECT nextval('t_id_seq')
UPDATE t SET n = n * 2, flag = NOT flag WHERE n IS NOT NULL AND id < 12 RETURNING id, n, flag
UPDATE t SET (n, payload) = (DEFAULT, convert_to(replace(encode('ab', 'escape'), 'a', 'c'), 'UTF8')) WHERE id = 3
UPDATE t SET id = id + 1000 WHERE id = 3 RETURNING *
UPDATE t SET name = 'a' WHERE id = 2
UPDATE t SET n = 1 WHERE id = 999
UPDATE t SET n = v.n FROM (VALUES (1, 5), (1, 5), (2, 6)) v (id, n) WHERE v.id = t.id
UPDATE t SET n = (SELECT count(*) FROM t o WHERE o.id < t.id) WHERE name LIKE '%x'
SELECT * FROM t WHERE n > 3 ORDER BY id LIMIT 2 OFFSET 1 FOR UPDATE
CREATE TABLE saved AS SELECT id, name, payload, n / 2.0 AS half, '2024-01-01'::timestamptz AS at, '{"a": 1}'::jsonb AS j FROM t WHERE id < 3
WITH moved AS (DELETE FROM t WHERE name LIKE '%x' RETURNING id, name) INSERT INTO saved (id, name) SELECT * FROM moved
DELETE FROM saved USING t WHERE t.id = saved.id AND t.n = 5 RETURNING saved.*
INSERT INTO saved SELECT * FROM saved
SELECT * FROM saved
SELECT id INTO ids FROM t
BEGIN
ALTER TABLE t ADD COLUMN added varchar(9) DEFAULT 'new', ADD other int
CREATE INDEX t_added ON t (added, n DESC)
INSERT INTO t (name) VALUES ('txn')
SELECT name, added FROM t WHERE added = 'new'
TRUNCATE saved
DROP TABLE ids
ROLLBACK
SELECT * FROM t, ids WHERE t.id = ids.id
ALTER TABLE t ADD COLUMN added int NOT NULL
ALTER TABLE t ADD COLUMN added text DEFAULT 'old'
ALTER TABLE t ALTER added SET DEFAULT 'newer', ALTER n TYPE bigint, DROP COLUMN flag
ALTER TABLE t ALTER payload SET NOT NULL
ALTER TABLE t ALTER added SET NOT NULL
ALTER TABLE t RENAME COLUMN n TO number
INSERT INTO t (name) VALUES ('late') RETURNING name, added, number
SELECT name, added, number FROM t
CREATE UNIQUE INDEX ON saved (id)
ALTER TABLE ids ADD PRIMARY KEY (id)
ALTER TABLE ids ADD PRIMARY KEY (id)
INSERT INTO ids VALUES (1)
CREATE INDEX t_added ON t (added, number DESC)
CREATE INDEX t_added ON ids (id)
DROP INDEX t_pkey
DROP INDEX nope
ALTER TABLE t DROP CONSTRAINT t_name_key
ALTER TABLE saved RENAME TO kept
SELECT tablename, indexname, indexdef FROM pg_indexes WHERE schemaname = 'public'
SELECT table_name::text, column_name::text, column_default::text, is_nullable::text, data_type::text, character_maximum_length::int, numeric_precision::int FROM information_schema.columns WHERE table_schema = 'public'
SELECT tablename FROM pg_catalog.pg_tables WHERE schemaname = 'public' AND tablename ILIKE 'K%'
SELECT conname, pg_get_constraintdef(oid), conrelid::regclass::text FROM pg_constraint WHERE connamespace = 'public'::regnamespace AND contype IN ('p', 'u')
TRUNCATE t RESTART IDENTITY
INSERT INTO t (name) VALUES ('a') RETURNING id
CREATE TABLE stamped (at timestamptz DEFAULT now(), day date DEFAULT '2024-01-01', price numeric(6, 2), small smallint)
INSERT INTO stamped (price, small) VALUES (1.005, 2) RETURNING at = now(), day, price, small
BEGIN READ ONLY
DELETE FROM t
ROLLBACK
BEGIN ISOLATION LEVEL REPEATABLE READ
SHOW transaction_isolation
SET LOCAL application_name = 'inside'
COMMIT
SELECT current_setting('transaction_isolation'), current_setting('application_name')
LOCK TABLE t
DROP TABLE t, kept
DROP TABLE t
DROP TABLE IF EXISTS t
SELECT nextval('t_id_seq')
CREATE TABLE named (a int PRIMARY KEY)
ALTER TABLE named RENAME CONSTRAINT named TO other
ALTER SEQUENCE named RENAME TO other
CREATE SEQUENCE worded AS text
SELECT set_config('transaction_isolation', 'repeatable read', true)
SELECT count(*) FROM named
