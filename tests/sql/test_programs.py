"""PostgreSQL's own programs, on a database that Druid wrote."""

import gzip
import re
import subprocess

import pytest

from servers import POSTGRES, ROOT

from .outcomes import connect, differences, empty


def run(program, url, *arguments, stdin=None):
    options = ["--no-psqlrc", "--set=ON_ERROR_STOP=1"] if program == "psql" else []
    command = [POSTGRES / program, *options, *arguments, url]
    done = subprocess.run(
        command, input=stdin, capture_output=True, env={"PGCLIENTENCODING": "UTF8"}, check=False
    )
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def restore(urls, release=37):
    dump = gzip.decompress((ROOT / f"samples/pg_dump-{release}.sql.gz").read_bytes())
    ours, theirs = (run("psql", url, stdin=dump) for url in urls)
    assert ours == theirs


def dump(url):
    """Returns a dump without its comments and its random key, with the rows of each table sorted."""
    text = re.sub(rb"(?m)^(--|\\(un)?restrict ).*\n", b"", run("pg_dump", url))
    return re.sub(
        rb"(?s)(?<=FROM stdin;\n).*?(?=\\\.\n)", lambda rows: b"".join(sorted(rows[0].splitlines(True))), text
    )


@pytest.mark.parametrize("release", [28, 37])
def test_a_dump_goes_in_and_comes_out_again(urls, release):
    restore(urls, release)
    expected = dump(urls[1])
    empty(urls[1])
    run("psql", urls[1], stdin=run("pg_dump", urls[0]))
    assert dump(urls[1]) == expected


def test_the_custom_format_and_a_single_transaction(urls):
    restore(urls)
    expected, archive = dump(urls[0]), run("pg_dump", urls[0], "--format=custom")
    run("pg_restore", f"--dbname={urls[0]}", "--clean", "--single-transaction", stdin=archive)
    assert dump(urls[0]) == expected


def test_psql_describes_alike(urls):
    restore(urls)
    names = [
        "druid_segments",
        "druid_tasks",
        "druid_audit",
        "druid_audit_id_seq",
        "druid_pendingsegments_pkey",
    ]
    for command in [
        r"\dt",
        r"\di",
        r"\d",
        r"\ds",
        r"\dv",
        r"\dn",
        r"\df",
        *(rf"\d {name}" for name in names),
    ]:
        ours, theirs = (run("psql", url, "-c", command).decode() for url in urls)
        assert ours == theirs, command
    assert run("psql", urls[0], "-At", "-c", r"\l").startswith(b"druid|druid|UTF8|")
    for command in r"\dt+", r"\di+", r"\l+", r"\d+ druid_segments", r"\du", r"\dp", r"\conninfo":
        assert b"druid" in run("psql", urls[0], "-c", command)


@pytest.mark.parametrize(
    "options", ["", "(FORMAT csv)", "(FORMAT csv, HEADER, DELIMITER ';', NULL 'none', QUOTE '''')"]
)
def test_copy_out_and_in(urls, options, tmp_path):
    rows = r"(1, 'a,b;c', '\x00ff'), (2, E'tab\t\"line\"\r\n\\.\n', ''), (3, '', NULL), (4, NULL, '\\'), (5, 'none', 'é')"
    script = f"""CREATE TABLE t (id int PRIMARY KEY, name text, payload bytea); INSERT INTO t VALUES {rows};
        \\copy (SELECT * FROM t ORDER BY id) TO '{tmp_path}/rows' {options}
        TRUNCATE t;
        \\copy t FROM '{tmp_path}/rows' {options}
        COPY (SELECT * FROM t ORDER BY id) TO STDOUT {options};"""
    ours, theirs = (run("psql", url, stdin=script.encode()) for url in urls)
    assert ours == theirs and ours.count(b"COPY 5") == 2


@pytest.mark.parametrize("mode", ["simple", "extended", "prepared"])
def test_pgbench_keeps_its_books(urls, mode):
    run("pgbench", urls[0], "--initialize", "--init-steps=dtp")
    with connect(urls[0]) as connection:
        connection.execute("""INSERT INTO pgbench_branches VALUES (1, 0);
            INSERT INTO pgbench_tellers SELECT n, 1, 0 FROM generate_series(1, 10) n;
            INSERT INTO pgbench_accounts SELECT n, 1, 0 FROM generate_series(1, 100000, 10) n""")
        assert b"processed: 200/200" in run("pgbench", urls[0], "--client=4", "--transactions=50", "-M", mode)
        sums = [
            "sum(bbalance) FROM pgbench_branches",
            "sum(tbalance) FROM pgbench_tellers",
            "sum(delta) FROM pgbench_history",
        ]
        assert len({connection.execute(f"SELECT {it}").fetchone() for it in sums}) == 1


def test_what_an_operator_types(urls):
    restore(urls)
    found = list(differences(urls, (ROOT / "tests/sql/incident.sql").read_text().splitlines()[1:]))
    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    "statement, index",
    [
        ("SELECT id FROM druid_segments WHERE id IN ('a', 'b')", "druid_segments_pkey"),
        ("SELECT payload FROM druid_segments WHERE used = true", "idx_druid_segments_used"),
        (
            """SELECT id FROM druid_segments WHERE used = true AND dataSource = 'a'
               AND ((start < '2' AND "end" > '1') OR (start = '-1' AND "end" = '14'))""",
            "idx_druid_segments_datasource_used_end_start",
        ),
        ("UPDATE druid_segments SET used = false WHERE datasource = 'a' AND id = 'b'", "druid_segments_pkey"),
        ("DELETE FROM druid_tasklocks WHERE task_id = 'a'", "idx_druid_tasklocks_task_id"),
        (
            "SELECT id FROM druid_tasks WHERE active ORDER BY created_date",
            "idx_druid_tasks_active_created_date",
        ),
    ],
)
def test_explain_shows_the_index(urls, statement, index):
    restore(urls)
    with connect(urls[0]) as connection:
        plan = "\n".join(line for (line,) in connection.execute(f"EXPLAIN {statement}"))
    assert f"Index Scan using {index} " in plan and "Sort" not in plan
