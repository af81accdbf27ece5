-- What operators type, one statement a line, for the sample from Druid 37.
SELECT datasource, used, count(*), min(start), max("end") FROM druid_segments GROUP BY 1, 2 ORDER BY 1, 2
SELECT datasource, count(*) FILTER (WHERE used) AS used, pg_size_pretty(sum((convert_from(payload, 'UTF8')::json ->> 'size')::bigint)) FROM druid_segments GROUP BY datasource HAVING count(*) > 2
SELECT id, encode(payload, 'escape')::jsonb #>> '{loadSpec,path}' FROM druid_segments WHERE datasource = 'orders'
SELECT substring(convert_from(payload, 'UTF8') from '"type":"(\w+)"'), count(*) FROM druid_tasks GROUP BY 1
SELECT DISTINCT ON (datasource) datasource, version, convert_from(payload, 'utf-8') FROM druid_rules ORDER BY datasource, version DESC
SELECT d.datasource, o.key, o.value FROM druid_datasource d, json_each_text(convert_from(commit_metadata_payload, 'UTF8')::json -> 'object') o
SELECT datasource, upper(encode(sha256(commit_metadata_payload), 'hex')), md5(commit_metadata_payload), octet_length(commit_metadata_payload) FROM druid_datasource
SELECT date_trunc('day', start::timestamptz), count(*), sum("end"::timestamptz - start::timestamptz) FROM druid_segments WHERE used GROUP BY 1 ORDER BY 1
SELECT id, start, lag("end") OVER (PARTITION BY datasource ORDER BY start, id) FROM druid_segments WHERE used
SELECT l.task_id, t.active, convert_from(l.lock_payload, 'UTF8')::jsonb - 'version' FROM druid_tasklocks l LEFT JOIN druid_tasks t ON t.id = l.task_id
SELECT s.id FROM druid_segments s WHERE NOT used AND version = (SELECT max(version) FROM druid_segments o WHERE o.datasource = s.datasource AND o.start = s.start) AND NOT EXISTS (SELECT FROM druid_segments u WHERE u.used AND u.datasource = s.datasource AND u.start = s.start AND u."end" = s."end")
SELECT jsonb_pretty(convert_from(payload, 'UTF8')::jsonb) FROM druid_supervisors WHERE id IN (SELECT max(id) FROM druid_supervisors GROUP BY spec_id)
SELECT count(*) FROM druid_segments WHERE convert_from(payload, 'UTF8')::jsonb @> '{"shardSpec": {"type": "numbered"}}' AND payload LIKE '%städte%' AND id ~* '^EVENTS_2024-01-0[1-3]'
SELECT string_agg(DISTINCT datasource, ', ' ORDER BY datasource), round(avg(length(payload)), 1) FROM druid_segments
SELECT datasource, used, count(*) FROM druid_segments GROUP BY datasource, used UNION ALL SELECT 'all', NULL, count(*) FROM druid_segments
CREATE TABLE saved AS SELECT * FROM druid_segments WHERE datasource = 'events'
UPDATE druid_segments SET payload = convert_to(jsonb_set(convert_from(payload, 'UTF8')::jsonb, '{loadSpec,type}', '"s3_zip"')::text, 'UTF8') WHERE datasource = 'orders' RETURNING id, payload
UPDATE druid_segments SET payload = decode(replace(encode(payload, 'escape'), 'local', 'hdfs'), 'escape') WHERE id LIKE 'events\_2024-01-03%'
UPDATE druid_segments SET used = 'f', used_status_last_updated = to_char(timestamptz '2030-01-01' AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"') WHERE datasource = 'events' AND created_date::timestamp > now() - interval '100 years'
DELETE FROM druid_segments WHERE datasource = 'events' AND start < '2024-01-04'
INSERT INTO druid_segments SELECT * FROM saved ON CONFLICT (id) DO UPDATE SET used = EXCLUDED.used
SELECT * FROM druid_segments
DELETE FROM druid_tasks WHERE NOT active AND created_date < to_char(now() + interval '30 days', 'YYYY-MM-DD')
TRUNCATE druid_tasklocks, druid_pendingsegments
SELECT setval(pg_get_serial_sequence('druid_supervisors', 'id'), coalesce(max(id), 0) + 1, false) FROM druid_supervisors
INSERT INTO druid_supervisors (spec_id, created_date, payload) VALUES ('a', 'b', '\x7b7d') RETURNING id
CREATE INDEX CONCURRENTLY IF NOT EXISTS by_date ON druid_segments (datasource, created_date)
BEGIN
DECLARE rules CURSOR FOR SELECT id FROM druid_rules ORDER BY id
FETCH 2 FROM rules
FETCH ALL FROM rules
COMMIT
