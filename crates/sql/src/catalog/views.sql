CREATE VIEW pg_catalog.pg_tables AS
SELECT n.nspname AS schemaname, c.relname AS tablename, pg_get_userbyid(c.relowner) AS tableowner,
  NULL::name AS tablespace, c.relhasindex AS hasindexes, false AS hasrules, false AS hastriggers, false AS rowsecurity
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind = 'r';

CREATE VIEW pg_catalog.pg_indexes AS
SELECT 'public'::name AS schemaname, t.relname AS tablename, c.relname AS indexname, NULL::name AS tablespace,
  pg_get_indexdef(c.oid) AS indexdef
FROM pg_index i JOIN pg_class t ON t.oid = i.indrelid JOIN pg_class c ON c.oid = i.indexrelid;

CREATE VIEW pg_catalog.pg_user AS
SELECT rolname AS usename, oid AS usesysid, rolcreatedb AS usecreatedb, rolsuper AS usesuper, rolreplication AS userepl,
  rolbypassrls AS usebypassrls, '********' AS passwd, rolvaliduntil AS valuntil, rolconfig AS useconfig
FROM pg_roles WHERE rolcanlogin;

CREATE VIEW pg_catalog.pg_sequences AS
SELECT 'public'::name AS schemaname, c.relname AS sequencename, pg_get_userbyid(c.relowner) AS sequenceowner,
  s.seqtypid::regtype AS data_type, s.seqstart AS start_value, s.seqmin AS min_value, s.seqmax AS max_value,
  s.seqincrement AS increment_by, s.seqcycle AS cycle, s.seqcache AS cache_size, pg_sequence_last_value(c.oid) AS last_value
FROM pg_sequence s JOIN pg_class c ON c.oid = s.seqrelid;

CREATE VIEW information_schema.schemata AS
SELECT current_database() AS catalog_name, nspname AS schema_name, pg_get_userbyid(nspowner) AS schema_owner
FROM pg_namespace;

CREATE VIEW information_schema.tables AS
SELECT current_database() AS table_catalog, schemaname AS table_schema, tablename AS table_name,
  'BASE TABLE'::varchar AS table_type, 'YES'::varchar(3) AS is_insertable_into, 'NO'::varchar(3) AS is_typed
FROM pg_tables;

CREATE VIEW information_schema.views AS
SELECT current_database() AS table_catalog, schemaname AS table_schema, viewname AS table_name,
  definition::varchar AS view_definition
FROM pg_views;

CREATE VIEW information_schema.columns AS
SELECT current_database() AS table_catalog, n.nspname AS table_schema, c.relname AS table_name, a.attname AS column_name,
  a.attnum::int AS ordinal_position, pg_get_expr(d.adbin, d.adrelid)::varchar AS column_default,
  (CASE WHEN a.attnotnull THEN 'NO' ELSE 'YES' END)::varchar(3) AS is_nullable,
  (CASE WHEN t.typcategory = 'A' THEN 'ARRAY' ELSE format_type(t.oid, NULL) END)::varchar AS data_type,
  CASE WHEN t.typcategory = 'S' THEN nullif(a.atttypmod, -1) - 4 END AS character_maximum_length,
  CASE WHEN t.typcategory = 'S' THEN coalesce((nullif(a.atttypmod, -1) - 4) * 4, 1 << 30) END AS character_octet_length,
  CASE WHEN t.typname LIKE 'int_' THEN t.typlen * 8 WHEN t.typname = 'float4' THEN 24 WHEN t.typname = 'float8' THEN 53
    WHEN t.typname = 'numeric' THEN (nullif(a.atttypmod, -1) - 4) >> 16 END AS numeric_precision,
  CASE WHEN t.typname ~ '^(int|float).$' THEN 2 WHEN t.typname = 'numeric' THEN 10 END AS numeric_precision_radix,
  CASE WHEN t.typname LIKE 'int_' THEN 0 WHEN t.typname = 'numeric' THEN (nullif(a.atttypmod, -1) - 4) & 65535 END AS numeric_scale,
  CASE WHEN t.typname = 'date' THEN 0 WHEN t.typcategory IN ('D', 'T') THEN coalesce(nullif(a.atttypmod, -1), 6) END AS datetime_precision,
  NULL::name AS collation_name, NULL::name AS domain_name, current_database() AS udt_catalog, 'pg_catalog'::name AS udt_schema,
  t.typname AS udt_name, 'NO'::varchar(3) AS is_identity, 'NEVER'::varchar AS is_generated, 'YES'::varchar(3) AS is_updatable
FROM pg_attribute a JOIN pg_class c ON c.oid = a.attrelid JOIN pg_namespace n ON n.oid = c.relnamespace
  JOIN pg_type t ON t.oid = a.atttypid LEFT JOIN pg_attrdef d ON d.adrelid = c.oid AND d.adnum = a.attnum
WHERE c.relkind = 'r';

CREATE VIEW information_schema.table_constraints AS
SELECT current_database() AS constraint_catalog, 'public'::name AS constraint_schema, k.conname AS constraint_name,
  current_database() AS table_catalog, 'public'::name AS table_schema, c.relname AS table_name,
  (CASE k.contype WHEN 'p' THEN 'PRIMARY KEY' ELSE 'UNIQUE' END)::varchar AS constraint_type,
  'NO'::varchar(3) AS is_deferrable, 'NO'::varchar(3) AS initially_deferred
FROM pg_constraint k JOIN pg_class c ON c.oid = k.conrelid;

CREATE VIEW information_schema.key_column_usage AS
SELECT current_database() AS constraint_catalog, 'public'::name AS constraint_schema, k.conname AS constraint_name,
  current_database() AS table_catalog, 'public'::name AS table_schema, c.relname AS table_name, a.attname AS column_name,
  array_position(k.conkey, a.attnum) AS ordinal_position, NULL::int AS position_in_unique_constraint
FROM pg_constraint k JOIN pg_class c ON c.oid = k.conrelid
  JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = ANY (k.conkey);

CREATE VIEW information_schema.constraint_column_usage AS
SELECT table_catalog, table_schema, table_name, column_name, constraint_catalog, constraint_schema, constraint_name
FROM information_schema.key_column_usage;

CREATE VIEW information_schema.sequences AS
SELECT current_database() AS sequence_catalog, 'public'::name AS sequence_schema, c.relname AS sequence_name,
  format_type(s.seqtypid, NULL)::varchar AS data_type, s.seqstart::varchar AS start_value, s.seqmin::varchar AS minimum_value,
  s.seqmax::varchar AS maximum_value, s.seqincrement::varchar AS increment, 'NO'::varchar(3) AS cycle_option
FROM pg_sequence s JOIN pg_class c ON c.oid = s.seqrelid;
