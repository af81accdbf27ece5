-- Druid 37's tables for segments, with :segments used rows in 50 datasources. A payload has about 1 KB.
CREATE TABLE druid_segments (
  id VARCHAR(255) NOT NULL, dataSource VARCHAR(255) NOT NULL, created_date VARCHAR(255) NOT NULL,
  start VARCHAR(255) NOT NULL, "end" VARCHAR(255) NOT NULL, partitioned BOOLEAN NOT NULL, version VARCHAR(255) NOT NULL,
  used BOOLEAN NOT NULL, payload BYTEA NOT NULL, used_status_last_updated VARCHAR(255) NOT NULL,
  indexing_state_fingerprint VARCHAR(255), upgraded_from_segment_id VARCHAR(255), PRIMARY KEY (id));
CREATE INDEX ON druid_segments (used);
CREATE INDEX ON druid_segments (dataSource, used, "end", start);
CREATE INDEX ON druid_segments (dataSource, upgraded_from_segment_id);

CREATE TABLE druid_pendingSegments (
  id VARCHAR(255) NOT NULL, dataSource VARCHAR(255) NOT NULL, created_date VARCHAR(255) NOT NULL,
  start VARCHAR(255) NOT NULL, "end" VARCHAR(255) NOT NULL, sequence_name VARCHAR(255) NOT NULL,
  sequence_prev_id VARCHAR(255) NOT NULL, sequence_name_prev_id_sha1 VARCHAR(255) NOT NULL, payload BYTEA NOT NULL,
  upgraded_from_segment_id VARCHAR(255), task_allocator_id VARCHAR(255),
  PRIMARY KEY (id), UNIQUE (sequence_name_prev_id_sha1));
CREATE INDEX ON druid_pendingSegments (dataSource, "end");
CREATE INDEX ON druid_pendingSegments (dataSource, sequence_name);
CREATE INDEX ON druid_pendingSegments (dataSource, task_allocator_id);

CREATE TABLE druid_dataSource (
  dataSource VARCHAR(255) NOT NULL, created_date VARCHAR(255) NOT NULL, commit_metadata_payload BYTEA NOT NULL,
  commit_metadata_sha1 VARCHAR(255) NOT NULL, PRIMARY KEY (dataSource));
INSERT INTO druid_dataSource SELECT n::text, '2024-01-01T00:00:00.000Z', '{}', '0' FROM generate_series(0, 999) n;

INSERT INTO druid_segments
SELECT concat_ws('_', source, start, "end", version), source, version, start, "end", true, version, true,
  convert_to(format('{"dataSource":"%s","interval":"%s/%s","version":"%s","loadSpec":{"type":"local","path":"%s"},'
    '"dimensions":"%s","size":%s}', source, start, "end", version, md5(n::text), repeat('dimension,', 80), n), 'UTF8'),
  version
FROM (
  SELECT n, 'events' || n % 50 AS source, '2024-01-01T00:00:00.000Z' AS version,
    to_char(timestamp '2000-01-01' + n / 50 * interval '1 hour', 'YYYY-MM-DD"T"HH24:00:00.000"Z"') AS start,
    to_char(timestamp '2000-01-01' + (n / 50 + 1) * interval '1 hour', 'YYYY-MM-DD"T"HH24:00:00.000"Z"') AS "end"
  FROM generate_series(1, :segments) n) numbered;
