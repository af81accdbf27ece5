SELECT 1, -2147483648, 3000000000, 1.50, 1e3, 'a', true, NULL, 9223372036854775808
SELECT 7 / 2, -7 / 2, 7 % -2, 1::int2 + 1, 1 + 1::int8, 1.0 / 3, 10.5 % 4, 2.50 * 1.10, 100000 / 7.0, 0.001 / 7, 1::float4 + 1, 2 ^ 10
SELECT 2147483647 + 1
SELECT 1 / 0
SELECT round(2.5), round(2.5::float8), round(1234.567, -2), trunc(-1.99, 1), ceil(-0.5), floor(1), abs(-1.10), sign(-3.2), 5 & 3, 1 << 31
SELECT 1e15::float8, 1e14::float8, 0.00001::float8, 1.1::float4, 'inf'::float8, 0.1::float8::numeric, 2.5::int, 2.5::float8::int, 123.456::numeric(5, 1)
SELECT 12345::numeric(3, 0)
SELECT 'x'::int
SELECT '99999999999'::int
SELECT 't'::bool, 'NO'::bool, ' 12 '::int, true::text, true::int, 'abcdef'::varchar(3), 'a'::char(3), 'a'::char(3) = 'a ', length('a'::char(3))
SELECT 1 = 'a'::text
SELECT 1 || 2
SELECT NULL AND false, NULL OR true, NOT NULL, NULL IS DISTINCT FROM 1, NULL IS NOT TRUE, 1 IN (2, NULL), 1 NOT IN (2, 3), 2 BETWEEN SYMMETRIC 3 AND 1
SELECT (1, 2) < (1, 3), (1, NULL) = (2, 3), (1, 2) <> (1, 2), (1, 2) IN ((3, 4), (1, 2))
SELECT CASE WHEN false THEN 1 WHEN true THEN 2.5 END, CASE 2 WHEN 1 THEN 'a' ELSE 'b' END, coalesce(NULL, 1, 2::int8), nullif(1, 1), greatest(1, NULL, 3), least('b', 'a')
SELECT CASE WHEN true THEN 1 ELSE 'a'::text END
SELECT 'a' || 1 || true, concat('a', NULL, 2, true), concat_ws('-', 1, NULL, 'b'), format('%s %I %L %%', 'a', 'Select', 'it''s'), upper('éa'), initcap('ab cD_e')
SELECT substring('héllo' FROM 2 FOR 3), substr('hello', 0, 3), left('hello', -1), right('hello', 2), right('hello', -2), position('l' IN 'héllo'), split_part('a_b_c', '_', -1)
SELECT trim(both 'x' FROM 'xxaxx'), ltrim('  a '), lpad('7', 3, '0'), rpad('abc', 2), replace('aXbX', 'X', 'yy'), translate('abc', 'ab', 'x'), reverse('abc'), repeat('ab', 2), overlay('hello' PLACING 'X' FROM 2 FOR 3)
SELECT 'abc' LIKE 'a%', 'abc' LIKE '_b_', 'a%c' LIKE 'a\%c', 'ABC' ILIKE 'a_c', 'é' LIKE '_', 'a_c' LIKE 'a#_c' ESCAPE '#', 'abc' NOT LIKE '%b', 'abc' SIMILAR TO '%(b|d)_', 'abc' LIKE ANY (ARRAY['x%', 'a%'])
SELECT 'abc' ~ '^a.c$', 'ABC' ~* 'b', 'a1' !~ '\d', substring('path=/a/b,x' FROM 'path=([^,]*)'), substring('abc' FROM 'a|ab'), substring('x"a":"b","c"' FROM '"a":"(.*?)"'), substring('abxcd' FROM '(.*?x.*)')
SELECT regexp_replace('a1b22', '\d+', '<\&>', 'g'), regexp_replace('ab', '(a)(b)', '\2\1'), regexp_replace('abc', '', '-', 'g'), regexp_match('k=v', '(\w)=(\w)(x)?'), regexp_split_to_array('a, b,c', ',\s*'), regexp_split_to_array('abc', '')
SELECT regexp_matches('a1b2', '[[:alpha:]](\d)', 'g')
SELECT 'a' ~ '('
SELECT '\x6869'::bytea, 'a\\b\001'::bytea, encode('hi\000\377'::bytea, 'escape'), encode('hi', 'hex'), encode(repeat('x', 100)::bytea, 'base64'), decode('aGk=', 'base64'), convert_from('\xc3a9', 'UTF8'), convert_to('é', 'UTF8'), md5('a'), sha256('a'), length('ab'::bytea), position('b'::bytea IN 'ab'::bytea), 'ab'::bytea LIKE 'a%'
SELECT convert_from('\xff', 'UTF8')
SELECT '\xzz'::bytea
SELECT ARRAY[1, NULL], '{a,"b c",NULL,""}'::text[], (ARRAY[1, 2, 3])[2], (ARRAY[1, 2, 3])[2:], ARRAY[1] || 2, array_length(ARRAY[1], 1), 2 = ANY ('{1,2}'), 1 < ALL (ARRAY[2, NULL]), string_to_array('a,b', ','), array_to_string(ARRAY[1, 2], '-')
SELECT '2024-01-31T10:00:00.500Z'::timestamptz, '2024-01-31 10:00+05:30'::timestamptz, '2024-01-31'::date + 1, '2024-01-31'::timestamp + '1 month', '2024-03-01'::date - '2024-02-01'::date, '2024-03-01'::timestamp - '2024-01-01 01:00'
SELECT interval '1 year 2 mons 3 days 04:05:06.7', '-1 day +2 hours'::interval, '90 min ago'::interval, 'P1M2DT3H'::interval, '1.5 days'::interval, interval '7' day, interval '1 mon' / 4, 3 * interval '1h', interval '1 day' = interval '24h', '1 year'::interval::text
SELECT date_trunc('week', '2024-01-31 10:00'::timestamp), date_trunc('hour', '2024-01-31 10:20Z'::timestamptz), extract(epoch FROM '2024-01-31 10:00:00.25Z'::timestamptz), extract(dow FROM date '2024-01-31'), date_part('second', '2024-01-31 10:00:01.5'::timestamp), extract(epoch FROM interval '1 year 1 day')
SELECT to_char('2024-01-05 07:08:09.123'::timestamp, 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z" Mon Dy'), to_timestamp(1700000000.5), age('2024-03-01'::timestamp, '2023-01-31'::timestamp), '2024-07-01 12:00Z'::timestamptz AT TIME ZONE 'Europe/Berlin', now() - now(), now() = current_timestamp
SELECT '2024-02-30'::date
SELECT 'soon'::timestamptz
SELECT '-146136543-09-08T08:23:32.096Z'::timestamptz
SET TIME ZONE 'America/New_York'
SELECT '2024-03-09 12:00'::timestamptz + '1 day', '2024-03-10 02:30'::timestamptz, '2024-11-03 01:30'::timestamptz, '2024-01-01 00:00Z'::timestamptz::date, date_trunc('day', '2024-01-01 00:00Z'::timestamptz)
RESET TIME ZONE
SELECT '{"b": [1,  {"c": "d"}], "a":null}'::json -> 'b', '{"b": [1, {"c": "d\n"}]}'::json #>> '{b,1,c}', '{"bb":1.50,"a":1e2,"a":2}'::jsonb, '[1,2]'::jsonb -> -1, '{"a":null}'::jsonb ->> 'a', ('{"size":12}'::jsonb -> 'size')::int
SELECT '{"a":{"b":[1,2]}}'::jsonb @> '{"a":{"b":[2]}}', '{"a":1}'::jsonb ? 'a', '{"a":1}'::jsonb || '{"b":2}', '{"a":1,"b":2}'::jsonb - 'a', jsonb_set('{"a":{"b":1}}', '{a,c}', '"x"'), '{"a":[1,2]}'::jsonb #- '{a,0}', jsonb_pretty('{"a":[1,{}],"b":{"c":1}}'), '1.0'::jsonb = '1'
SELECT json_build_object('a', 1, 'b', ARRAY['x']), jsonb_build_array(1, 'a', NULL), to_jsonb('a'::text), json_typeof('[]'), jsonb_array_length('[1,2]'), to_json('2024-01-01 10:00Z'::timestamptz)
SELECT * FROM jsonb_each_text('{"a":1,"b":"x"}'), json_array_elements('[1, {"a": 2}]') WITH ORDINALITY e (v, n)
SELECT '{bad'::json
SELECT '{}'::json = '{}'::json
SELECT no_such_function(1)
SELECT pg_size_pretty(10239::int8), pg_size_pretty(123456789::int8), pg_typeof(1.5)::text, current_database(), current_user, quote_ident('end')
SELECT generate_series(1, 3), unnest(ARRAY['a', 'b'])
SELECT * FROM generate_series('2024-01-01'::timestamp, '2024-01-02', '12 hours')
SELEC 1
SHOW transaction_isolation
SET statement_timeout = 5000
SHOW statement_timeout
SHOW no_such_parameter
