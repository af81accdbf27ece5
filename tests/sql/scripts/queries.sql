CREATE TABLE segments (id varchar(255) PRIMARY KEY, datasource varchar(255) NOT NULL, start varchar(255), "end" varchar(255), version varchar(255), used boolean NOT NULL, size bigint, payload bytea)
CREATE INDEX ON segments (datasource, used, "end", start)
INSERT INTO segments SELECT 's' || n, 'ds' || n % 3, '2024-01-0' || n % 5 + 1, '2024-01-0' || n % 5 + 2, 'v' || n % 4, n % 7 <> 0, nullif(n % 11, 0) * 100,
  convert_to(json_build_object('size', n, 'loadSpec', json_build_object('path', '/deep/' || n))::text, 'UTF8') FROM generate_series(1, 60) n
CREATE TABLE rules (datasource text, version int, note char(4))
INSERT INTO rules VALUES ('ds0', 1, 'a'), ('ds0', 2, 'b'), ('ds1', 1, NULL), ('gone', 1, 'a'), (NULL, 3, 'c')
SELECT * FROM segments WHERE id IN ('s1', 's2', 'none') AND datasource = 'ds1'
SELECT id FROM segments WHERE used = 't' AND datasource = 'ds1' AND ((start < '2024-01-03' AND "end" > '2024-01-02') OR (start = '2024-01-05' AND "end" != 'x'))
SELECT id FROM segments WHERE id > 's5' ORDER BY id DESC LIMIT 3 OFFSET 1
SELECT id FROM segments WHERE id LIKE 's1%' AND NOT used OR id = ANY (ARRAY['s3', NULL])
SELECT datasource, count(*), count(size), sum(size), avg(size), min(start), max(id), count(DISTINCT version), count(*) FILTER (WHERE NOT used), bool_and(used) FROM segments GROUP BY 1 HAVING count(*) > 1 ORDER BY sum(size) DESC
SELECT count(*), sum(size), string_agg(id, ',') FROM segments WHERE false
SELECT version, string_agg(DISTINCT datasource, ',' ORDER BY datasource DESC), array_agg(size ORDER BY id), json_agg(id ORDER BY id) FROM segments WHERE size < 300 GROUP BY version
SELECT id, size FROM segments GROUP BY id HAVING size > 900
SELECT start FROM segments GROUP BY datasource
SELECT id FROM segments WHERE count(*) > 1
SELECT DISTINCT (datasource) FROM segments
SELECT DISTINCT ON (datasource) datasource, version, note FROM rules ORDER BY datasource, version DESC
SELECT DISTINCT ON (datasource) datasource FROM rules ORDER BY version
SELECT DISTINCT datasource FROM rules ORDER BY version
SELECT size FROM segments ORDER BY size NULLS FIRST, id LIMIT 8
SELECT r.* FROM rules r INNER JOIN (SELECT datasource, max(version) AS version FROM rules GROUP BY datasource) d ON r.datasource = d.datasource AND r.version = d.version
SELECT r.datasource, count(s.id) FROM rules r LEFT JOIN segments s ON s.datasource = r.datasource AND s.used GROUP BY 1
SELECT * FROM rules FULL JOIN (SELECT DISTINCT datasource FROM segments) s USING (datasource)
SELECT * FROM (SELECT DISTINCT datasource FROM segments) s RIGHT JOIN rules r ON r.datasource = s.datasource AND r.version > 1 WHERE s.datasource IS NULL
SELECT * FROM rules NATURAL JOIN (VALUES ('ds0', 2)) v (datasource, version)
SELECT a.id, b.id FROM segments a, segments b WHERE a.size = b.size AND a.id < b.id AND a.start = b.start
SELECT r.datasource, top.id FROM rules r LEFT JOIN LATERAL (SELECT id FROM segments s WHERE s.datasource = r.datasource ORDER BY id DESC LIMIT 2) top ON true
SELECT id FROM segments s WHERE NOT EXISTS (SELECT 1 FROM segments o WHERE o.datasource = s.datasource AND o.start = s.start AND o.version > s.version)
SELECT id, (SELECT max(version) FROM rules r WHERE r.datasource = s.datasource AND EXISTS (SELECT 1 WHERE s.used)) FROM segments s
SELECT * FROM rules WHERE datasource NOT IN (SELECT DISTINCT datasource FROM segments)
SELECT id FROM segments WHERE datasource NOT IN (SELECT datasource FROM rules)
SELECT id FROM segments WHERE (datasource, version) IN (SELECT datasource, 'v' || version FROM rules) AND size > ALL (SELECT version * 200 FROM rules)
SELECT (SELECT id FROM segments)
SELECT ARRAY(SELECT version FROM rules ORDER BY 1), (SELECT 1 WHERE false)
SELECT datasource FROM rules UNION SELECT datasource FROM segments UNION ALL SELECT 'x' ORDER BY 1
SELECT datasource FROM rules INTERSECT ALL SELECT datasource FROM segments
SELECT datasource FROM rules EXCEPT SELECT datasource FROM segments
SELECT NULL UNION SELECT 1 UNION SELECT 2.5
SELECT 1 UNION SELECT 'a'::text
WITH big AS (SELECT * FROM segments WHERE size > 800), n (count) AS (SELECT count(*) FROM big) SELECT id, count FROM big, n
WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 5) SELECT sum(i) FROM n
SELECT id, row_number() OVER (PARTITION BY datasource ORDER BY id), rank() OVER w, dense_rank() OVER w, sum(size) OVER w, count(*) OVER (), lag(id, 2, '-') OVER (ORDER BY id) FROM segments WINDOW w AS (ORDER BY version)
SELECT convert_from(payload, 'UTF8')::json -> 'loadSpec' ->> 'path', (encode(payload, 'escape')::jsonb ->> 'size')::int + 1 FROM segments WHERE encode(payload, 'escape') LIKE '%deep/1%'
SELECT s.id, e.key FROM segments s, jsonb_each(convert_from(payload, 'UTF8')::jsonb) e WHERE s.id = 's1'
SELECT row_to_json(r), note, note = 'a', note || '|' FROM rules r
SELECT date_trunc('month', start::timestamptz) AS month, round(sum(size) / 1024.0, 2) FROM segments GROUP BY month
SELECT datasource FROM segments, rules
SELECT nope FROM segments
SELECT * FROM nope
SELECT x.id FROM segments
SELECT 1 FROM rules, rules
SELECT 1 LIMIT -1
PREPARE by_size (int) AS SELECT id FROM segments WHERE size = $1 AND used = $2
EXECUTE by_size (300, 'true')
DEALLOCATE by_size
BEGIN
DECLARE c CURSOR FOR SELECT id FROM segments ORDER BY id
DELETE FROM segments
FETCH 2 FROM c
MOVE 55 IN c
FETCH ALL FROM c
CLOSE c
FETCH c
SELECT 1
COMMIT
SELECT count(*) FROM segments
