"""Imports from live PostgreSQL and MariaDB servers, and the way back."""

import gzip
import json
import subprocess
import threading

import pytest

import servers
from sql.outcomes import connect

from . import outside
from .support import SAMPLE, contents, segment, sql

NAME = "back\\slash 'single' \"double\" Köln 東京 😀"
BYTES = bytes(range(256)) + b"\\x41 \\\\ \\000"
AWKWARD = segment(1, NAME)
ROW = [f"{NAME}_{AWKWARD['interval'].replace('/', '_')}_{AWKWARD['version']}", NAME, AWKWARD["version"]]
ROW += [
    *AWKWARD["interval"].split("/"),
    True,
    AWKWARD["version"],
    True,
    json.dumps(AWKWARD, ensure_ascii=False).encode(),
]
SEGMENT_COLUMNS = 'id, datasource, created_date, start, "end", partitioned, version, used, payload'


def psql(url, script):
    line = [servers.POSTGRES / "psql", "--quiet", "--set", "ON_ERROR_STOP=1", url]
    subprocess.run(line, input=script, check=True, stdout=subprocess.DEVNULL)


@pytest.fixture
def postgres():
    with servers.postgres() as url:
        psql(url, gzip.decompress(SAMPLE.read_bytes()))
        sql(
            url,
            f"INSERT INTO druid_segments ({SEGMENT_COLUMNS}, used_status_last_updated) VALUES ({'%s, ' * 9} '')",
            *ROW,
        )
        sql(url, "INSERT INTO druid_config VALUES (%s, %s)", NAME + "\t\r\n\\.\n", BYTES)
        yield url


def test_postgres_is_imported_verified_and_moved_back_to(cluster, postgres, tmp_path):
    sql(postgres, "SELECT setval('druid_supervisors_id_seq', 700)")
    sql(postgres, "ALTER DATABASE druid SET bytea_output = escape")
    assert "Every row is the same" in cluster.run("import", f"jdbc:{postgres}", "--verify")
    assert contents(cluster) == contents(postgres)

    cluster.run("export", tmp_path / "out.sql")
    cluster.refuses("exists", "export", tmp_path / "out.sql")
    cluster.run("import", tmp_path / "out.sql", "--verify")
    sql(
        cluster,
        'CREATE TABLE "odd ""name""" (n serial, at timestamptz DEFAULT now(), doc jsonb, amount numeric(5,2))',
    )
    sql(cluster, '''INSERT INTO "odd ""name""" (doc, amount) VALUES ('{"a": "\\\\"}', 1.5), (NULL, NULL)''')
    script = cluster.run("export").encode()
    with servers.postgres() as back:
        psql(back, script[: script.rindex(b"COMMIT;")])
        assert contents(back) == {}
        psql(back, script)
        assert contents(back) == contents(cluster)
        for query in [
            "SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' ORDER BY 1",
            "SELECT nextval('druid_supervisors_id_seq')",
        ]:
            assert sql(back, query) == sql(cluster, query)
        assert sql(back, "SELECT last_value FROM druid_supervisors_id_seq") == [(701,)]


def test_verify_names_each_kind_of_difference_and_changes_nothing(cluster, postgres):
    cluster.run("import", postgres)
    sql(postgres, "INSERT INTO druid_config VALUES ('new', '')")
    sql(postgres, "UPDATE druid_segments SET used = false WHERE datasource = %s", NAME)
    sql(postgres, "DELETE FROM druid_audit WHERE id = (SELECT max(id) FROM druid_audit)")
    before = contents(cluster)
    result = cluster.attempt("import", postgres, "--verify")
    servers.assert_refused(result, "differ in 3 rows")
    assert all(
        it in result.stdout
        for it in ["the cluster lacks row new", "has another used", "the source lacks row"]
    )
    assert contents(cluster) == before
    sql(postgres, "DROP TABLE druid_rules")
    cluster.refuses(f"differ in {3 + len(before['druid_rules'])} rows", "import", postgres, "--verify")


def test_a_source_that_is_being_written_is_read_at_one_instant(cluster, postgres):
    stop = threading.Event()

    def write():
        with connect(postgres) as connection:
            while not stop.is_set():
                connection.execute(
                    "UPDATE druid_audit SET author = txid_current(); UPDATE druid_tasks SET type = txid_current()"
                )

    writer = threading.Thread(target=write)
    writer.start()
    try:
        servers.eventually(lambda: sql(postgres, "SELECT author FROM druid_audit")[0][0].isdigit())
        cluster.run("import", postgres)
    finally:
        stop.set()
        writer.join()
    assert len(sql(cluster, "SELECT author FROM druid_audit UNION SELECT type FROM druid_tasks")) == 1


def test_what_cannot_be_read_whole_is_refused(cluster, postgres):
    sql(postgres, "CREATE TABLE mine AS SELECT 1 AS one; CREATE USER reader")
    cluster.refuses("table mine has rows", "import", postgres)
    reader = [postgres.replace("druid@", "reader@"), "--skip-table", "mine"]
    cluster.refuses("permission denied for table druid_", "import", *reader)
    sql(
        postgres,
        "GRANT SELECT ON ALL TABLES IN SCHEMA public TO reader; ALTER TABLE druid_tasks ENABLE ROW LEVEL SECURITY",
    )
    cluster.refuses("row-level security", "import", *reader)
    cluster.refuses("TLS", "import", postgres + "?sslmode=require")
    assert contents(cluster) == {}
    sql(postgres, "ALTER TABLE druid_tasks DISABLE ROW LEVEL SECURITY")
    cluster.run("import", *reader, "--verify")


def test_mariadb_is_imported_and_verified(cluster):
    def literal(value):
        return (
            str(value)
            if isinstance(value, bool)
            else f"X'{(value if isinstance(value, bytes) else value.encode()).hex()}'"
        )

    with outside.mariadb() as (port, run):
        run(f"""
            CREATE USER druid@'127.0.0.1' IDENTIFIED BY 'p@ss'; GRANT SELECT ON druid.* TO druid@'127.0.0.1';
            CREATE TABLE druid_segments (
              id VARCHAR(255) PRIMARY KEY, dataSource VARCHAR(255) NOT NULL, created_date VARCHAR(255) NOT NULL,
              start VARCHAR(255) NOT NULL, `end` VARCHAR(255) NOT NULL, partitioned BOOLEAN NOT NULL,
              version VARCHAR(255) NOT NULL, used BOOLEAN NOT NULL, payload LONGBLOB NOT NULL, note INT);
            INSERT INTO druid_segments VALUES ({", ".join(map(literal, ROW))}, 7);
            CREATE TABLE druid_config (name VARCHAR(255) PRIMARY KEY, payload LONGBLOB NOT NULL);
            INSERT INTO druid_config VALUES ({literal(NAME)}, {literal(BYTES)}), ('empty', '');
            CREATE TABLE druid_taskLocks (id BIGINT(20) AUTO_INCREMENT PRIMARY KEY, task_id VARCHAR(255), lock_payload LONGBLOB);
            INSERT INTO druid_taskLocks VALUES (3, NULL, NULL), (40, 'gone', '');
            DELETE FROM druid_taskLocks WHERE id = 40;
        """)
        url = f"mysql://druid@127.0.0.1:{port}/druid"
        wrong = cluster.attempt("import", url.replace("@", ":wr0ng@"))
        servers.assert_refused(wrong, "Access denied")
        assert "wr0ng" not in wrong.stderr
        assert "Every row is the same" in cluster.run("import", url, "--verify", MYSQL_PWD="p@ss")
        assert sql(cluster, f"SELECT {SEGMENT_COLUMNS}, note FROM druid_segments") == [(*ROW, 7)]
        assert sql(cluster, "SELECT * FROM druid_config ORDER BY 1") == [(NAME, BYTES), ("empty", b"")]
        cluster.run("import", url.replace("@", ":p%40ss@"), "--verify")
        assert sql(cluster, "INSERT INTO druid_tasklocks (task_id) VALUES ('t') RETURNING id") == [(41,)]
        run("ALTER TABLE druid_taskLocks ENGINE = MyISAM")
        cluster.refuses("has no snapshots", "import", url, MYSQL_PWD="p@ss")
