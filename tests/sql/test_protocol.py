"""Connections, pipelines, portals, cancelling, and what SQL and gRPC see of each other."""

import json
import subprocess
import threading

import psycopg
import pytest
from psycopg import errors

import servers

from .outcomes import connect

TABLE = "CREATE TABLE t (id int PRIMARY KEY, payload bytea)"


@pytest.fixture
def connection(urls):
    with connect(urls[0]) as connection:
        connection.execute(TABLE)
        yield connection


@pytest.mark.parametrize(
    "wrong, complaint",
    [
        ({"password": "wrong"}, "password authentication failed"),
        ({"user": "nobody"}, "password authentication failed"),
        ({"dbname": "other"}, 'database "other" does not exist'),
    ],
)
def test_a_wrong_login_is_refused(urls, wrong, complaint):
    with pytest.raises(psycopg.OperationalError, match=complaint):
        connect(urls[0], require_auth="scram-sha-256", **wrong)


def test_tls_is_required_once_it_is_set_up(tmp_path):
    def openssl(command):
        subprocess.run(["openssl", *command.split()], cwd=tmp_path, check=True, capture_output=True)

    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    openssl(f"{new} -subj /CN=authority -keyout ca.key -out ca.pem")
    extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    openssl(f"{new} -subj /CN=node -CA ca.pem -CAkey ca.key {extensions} -keyout node.key -out node.pem")
    with servers.ports() as base:
        names = ["LISTEN", "HTTP_LISTEN", "PEER_LISTEN", "SQL_LISTEN"]
        variables = {f"DOLMEN_{name}": f"127.0.0.1:{port}" for port, name in enumerate(names, base)}
        variables |= {
            "DOLMEN_ENDPOINTS": f"127.0.0.1:{base}",
            "DOLMEN_CLUSTER_SECRET": "s" * 16,
            "DOLMEN_TLS_CA": "ca.pem",
        }
        serve = [servers.DOLMEN, "serve", "--data-dir=data", "--tls-cert=node.pem", "--tls-key=node.key"]
        with subprocess.Popen(serve, env=variables, cwd=tmp_path) as node:
            try:
                init = [servers.DOLMEN, "cluster", "init", "--new", "-o", "json", "--patience", "60s"]
                password = json.loads(subprocess.check_output(init, env=variables, cwd=tmp_path))[
                    "druid_password"
                ]
                url = f"postgresql://druid:{password}@127.0.0.1:{base + 3}/druid"
                options = {
                    "sslmode": "verify-full",
                    "sslrootcert": tmp_path / "ca.pem",
                    "channel_binding": "require",
                }
                with connect(url, **options) as connection:
                    assert connection.execute("SELECT current_user").fetchone() == ("druid",)
                with pytest.raises(psycopg.OperationalError, match="requires TLS"):
                    connect(url, sslmode="disable")
            finally:
                node.kill()


def test_a_batch_is_one_transaction_with_true_counts(connection):
    with connection.pipeline():
        cursors = [
            connection.execute("INSERT INTO t VALUES (%s) ON CONFLICT DO NOTHING", [id]) for id in (1, 2, 1)
        ]
        cursors += [
            connection.execute("UPDATE t SET payload = %s WHERE id >= %s", [b"", id]) for id in (1, 2, 3)
        ]
    assert [cursor.rowcount for cursor in cursors] == [1, 1, 0, 2, 1, 0]
    with pytest.raises(errors.UniqueViolation):
        connection.cursor().executemany("INSERT INTO t VALUES (%s)", [[3], [4], [1], [5]])
    assert connection.execute("SELECT count(*) FROM t", prepare=True).fetchone() == (2,)


def test_cursors_are_lazy_and_keep_their_snapshots(connection):
    connection.execute("INSERT INTO t SELECT generate_series(1, 300)")
    with connection.transaction(), connection.cursor("first") as first, connection.cursor("second") as second:
        first.execute("SELECT id, 1 / (300 - id) FROM t")
        connection.execute("DELETE FROM t WHERE id > 150")
        second.execute("SELECT id FROM t")
        sizes = [len(cursor.fetchmany(100)) for cursor in (first, second, first, second)]
        assert sizes == [100, 100, 100, 50]


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT pg_sleep(1000)",
        "SELECT count(*) FROM generate_series(1, 1e15::bigint)",
        "DELETE FROM t WHERE id = 1",
    ],
)
def test_a_statement_can_be_cancelled_or_time_out(urls, connection, statement):
    connection.execute("INSERT INTO t VALUES (1); COMMIT; BEGIN; SELECT * FROM t FOR UPDATE")
    with connect(urls[0]) as other:
        ended = threading.Event()

        def cancel():
            while not ended.wait(0.2):
                other.cancel_safe()

        canceller = threading.Thread(target=cancel)
        canceller.start()
        with pytest.raises(errors.QueryCanceled, match="user request"):
            other.execute(statement)
        ended.set()
        canceller.join()
        other.execute("SET statement_timeout = 200")
        with pytest.raises(errors.QueryCanceled, match="statement timeout"):
            other.execute(statement)


@pytest.mark.parametrize("vanishes", [True, False])
def test_a_client_that_vanishes_or_idles_loses_its_locks(urls, connection, vanishes):
    holder = connect(urls[0])
    holder.execute("BEGIN; INSERT INTO t VALUES (1, 'holder')")
    if vanishes:
        holder.close()
    assert connection.execute("INSERT INTO t VALUES (1)").rowcount == 1
    if not vanishes:
        with pytest.raises(errors.IdleInTransactionSessionTimeout):
            holder.execute("COMMIT")


def test_sql_and_grpc_see_each_other_and_a_hand_edit_gets_a_notice(cluster, connection):
    segment = {
        "dataSource": "a",
        "interval": "2020-01-01T00:00:00.000Z/2020-01-02T00:00:00.000Z",
        "version": "v1",
    }
    segment |= {"loadSpec": {"type": "local", "path": "/a"}, "size": 1}
    cluster.run("segment", "publish", "-", stdin=json.dumps([segment]))
    [(id, payload)] = connection.execute("SELECT id, payload FROM druid_segments WHERE used").fetchall()
    assert json.loads(payload) == segment and [it["id"] for it in cluster.json("segment", "list")] == [id]

    notices = []
    connection.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    connection.execute("UPDATE druid_segments SET used = false")
    assert cluster.json("segment", "list") == []
    connection.execute(
        "UPDATE druid_segments SET used = true, used_status_last_updated = '2999-01-01T00:00:00.000Z'"
    )
    assert len(notices) == 1 and "used_status_last_updated" in notices[0]

    connection.execute("INSERT INTO druid_config VALUES ('key', 'value')")
    assert cluster.run("config", "get", "key") == "value"


def test_a_value_of_64_mb_and_a_list_of_100_000(connection):
    payload = bytes(range(256)) * (1 << 18)
    connection.execute("INSERT INTO t VALUES (1, %b), (99999, %t)", [payload, payload])
    for binary in True, False:
        assert connection.execute("SELECT payload FROM t WHERE id = 1", binary=binary).fetchone() == (
            payload,
        )
    ids = ", ".join(map(str, range(100_000)))
    assert connection.execute(f"SELECT count(*) FROM t WHERE id IN ({ids})").fetchone() == (2,)
    with pytest.raises(errors.ProgramLimitExceeded):
        connection.execute("UPDATE t SET payload = payload || payload || payload")
