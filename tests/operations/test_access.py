"""Roles on every interface, and certificates."""

import socket
import ssl
import time
import urllib.error
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from fleet import fleet
from recovery.support import contents, publish, segment, sql
from servers import assert_refused, command, eventually, succeeded
from sql.outcomes import connect

from .support import flawless_load, metrics, metrics_page

WRITES = [
    "INSERT INTO t VALUES (2)",
    "UPDATE t SET n = 3 WHERE n = 1",
    "DELETE FROM t",
    "WITH gone AS (DELETE FROM t RETURNING n) SELECT * FROM gone",
    "SELECT * FROM t FOR UPDATE",
    "SELECT 1 INTO u",
    "EXPLAIN ANALYZE DELETE FROM t",
    "PREPARE p AS DELETE FROM t; EXECUTE p",
    "COPY t FROM STDIN",
    "SELECT nextval('t_n_seq')",
    "SELECT setval('t_n_seq', 9)",
    "TRUNCATE t",
    "DROP TABLE t",
    "ALTER TABLE t ADD m int",
    "CREATE INDEX CONCURRENTLY ON t (n)",
    "BEGIN; LOCK TABLE t",
    "SET default_transaction_read_only = off; BEGIN READ WRITE; DELETE FROM t",
    "ALTER ROLE viewer PASSWORD 'mine'",
]


@pytest.fixture
def cluster():
    with fleet(1) as cluster:
        sql(cluster, "CREATE TABLE t (n serial PRIMARY KEY); INSERT INTO t DEFAULT VALUES")
        yield cluster


def add(cluster, name, role):
    return cluster.json("user", "add", name, "--role", role)["token"]


def test_a_read_only_user_reads_everywhere_and_writes_nowhere(cluster):
    publish(cluster, segment(1))
    host, token, before = cluster.hosts[0], add(cluster, "viewer", "read-only"), contents(cluster)
    for statement in WRITES:
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            sql(host.url("viewer", token), statement)
    for line in "config set x -", "doctor", "backup stop", "user list", "cluster transfer-leader 1", "undo 1":
        cluster.refuses("viewer is read-only", *line.split(), DOLMEN_TOKEN=token)
    cluster.refuses("does not exist", "table", "rows", "system.users", DOLMEN_TOKEN=token)
    assert contents(host.url("viewer", token)) == before
    assert len(cluster.json("segment", "list", DOLMEN_TOKEN=token)) == 1
    assert "dolmen_ready 1" in metrics_page(host, token)
    assert "SCRAM" not in cluster.run("history", "--rows", "-o", "json", DOLMEN_TOKEN=token)
    assert token not in host.log.read_text()


def test_only_an_admin_manages_the_cluster(cluster):
    token = add(cluster, "ingest", "read-write")
    cluster.run("config", "set", "x", "-", DOLMEN_TOKEN=token)
    for line in (
        "user add mine --role admin",
        "backup start file:///nowhere",
        "transaction end 1-0-0",
        "undo 1",
    ):
        cluster.refuses("needs the role admin", *line.split(), DOLMEN_TOKEN=token)
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        sql(cluster, "ALTER ROLE admin PASSWORD 'mine'")
    cluster.refuses("last admin", "user", "remove", "admin")
    cluster.refuses("last admin", "user", "set-role", "admin", "read-write")
    cluster.refuses("already exists", "user", "add", "ingest", "--role", "admin")
    cluster.refuses("ASCII letters", "user", "add", "in gest", "--role", "admin")
    roles = {user["name"]: user["role"] for user in cluster.json("user", "list")}
    assert roles == {"admin": "admin", "druid": "read-write", "ingest": "read-write"}


def test_a_change_to_a_user_reaches_their_open_session(cluster):
    host, token = cluster.hosts[0], add(cluster, "ingest", "read-write")
    with closing(connect(host.url("ingest", token))) as connection:
        connection.execute("INSERT INTO t DEFAULT VALUES")
        cluster.run("user", "set-role", "ingest", "read-only")
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            connection.execute("INSERT INTO t DEFAULT VALUES")

        new = cluster.json("user", "rotate", "ingest")["token"]
        with pytest.raises(psycopg.OperationalError, match="has a new token"):
            eventually(lambda: connection.execute("SELECT * FROM t") is None)
    assert sql(host.url("ingest", new), "SELECT count(*) FROM t") == [(2,)]
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        sql(host.url("ingest", token), "SELECT 1")
    with pytest.raises(urllib.error.HTTPError, match="401"):
        metrics_page(host, token)


def test_a_removed_user_gets_no_more_changes(cluster):
    token = add(cluster, "viewer", "read-only")
    with ThreadPoolExecutor() as pool:
        feed = pool.submit(cluster.attempt, "table", "watch", DOLMEN_TOKEN=token)
        time.sleep(1)
        cluster.run("user", "remove", "viewer")
        sql(cluster, "CREATE TABLE secret AS SELECT 1 AS n")
        try:
            eventually(feed.done)
        finally:
            cluster.hosts[0].kill()
    assert_refused(feed.result(), "not valid")
    assert "secret" not in feed.result().stdout


def test_a_node_that_was_down_does_not_honour_a_token_that_was_withdrawn_meanwhile():
    with fleet(flags=["--snapshot-entries", 1]) as cluster, ThreadPoolExecutor() as pool:
        *others, late = cluster.hosts[:3]
        token = add(cluster, "former", "admin")
        goal = cluster.json("cluster", "status")["revision"]
        eventually(lambda: cluster.json("cluster", "status")["nodes"][2]["snapshot_revision"] >= goal)
        late.stop()
        cluster.run("user", "remove", "former")
        with cluster.paused(*({"pid": host.process.pid} for host in others)):
            options = {"nodes": [{"grpc": late.start().grpc}], "DOLMEN_TOKEN": token}
            lines = "user add back --role admin", "config set x -", "config list"
            calls = [pool.submit(cluster.attempt, *line.split(), **options) for line in lines]
            time.sleep(0.5)
        for call in calls:
            assert call.result().returncode and "not valid" in call.result().stderr
        assert len(cluster.json("user", "list")) == 2 and cluster.json("config", "list") == []


def shown_certificate(port, certs, has_own=True):
    context = ssl.create_default_context(cafile=certs / "ca.pem")
    # Under TLS 1.3 a client has finished its handshake before it is refused.
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    if has_own:
        context.load_cert_chain(certs / "127.0.0.1.pem", certs / "127.0.0.1.key")
    with context.wrap_socket(
        socket.create_connection(("127.0.0.1", port)), server_hostname="127.0.0.1"
    ) as it:
        return it.getpeercert(binary_form=True)


def test_peers_prove_themselves_and_certificates_are_replaced_without_a_restart(tmp_path):
    def issue(days):
        succeeded(command("certs", "--dir", tmp_path, "--days", days, "127.0.0.1,localhost"))
        return ssl.PEM_cert_to_DER_cert((tmp_path / "127.0.0.1.pem").read_text())

    first = issue(10)
    flags = ["--tls-cert", tmp_path / "127.0.0.1.pem", "--tls-key", tmp_path / "127.0.0.1.key"]
    with fleet(flags=flags, DOLMEN_TLS_CA=tmp_path / "ca.pem") as cluster:
        a, b, c, *_ = cluster.hosts
        assert shown_certificate(a.ports[0], tmp_path, has_own=False) == first
        with pytest.raises((ssl.SSLError, ConnectionError)):
            shown_certificate(a.ports[2], tmp_path, has_own=False)

        verified = f"?sslmode=verify-full&channel_binding=require&sslrootcert={tmp_path}/ca.pem"
        with flawless_load([a.url() + verified, b.url() + verified]):
            second = issue(90)
            eventually(lambda: all(shown_certificate(port, tmp_path) == second for port in a.ports[:3]))
            c.stop()
            c.start()
        cluster.await_identical()
        expiry = metrics(a, authority=tmp_path / "ca.pem")["certificate_expiry_timestamp_seconds"]
        assert round((expiry - time.time()) / 86400) == 90

        (tmp_path / "127.0.0.1.pem").write_text("half written")
        eventually(lambda: "the old TLS files stay in use" in a.log.read_text())
        assert shown_certificate(a.ports[0], tmp_path, has_own=False) == second != first


def test_certificates_that_peers_would_refuse_are_refused_at_the_start(tmp_path):
    for name in "ours", "theirs":
        succeeded(command("certs", "--dir", tmp_path / name, "node"))
    flags = ["--tls-cert", tmp_path / "ours/node.pem", "--tls-key", tmp_path / "ours/node.key"]
    assert_refused(command("serve", *flags, "--tls-ca", tmp_path / "theirs/ca.pem"), "must be a current")
    assert_refused(
        command("serve", *flags, "--tls-ca", tmp_path / "ours/ca.pem"), 'not valid for name "127.0.0.1"'
    )
    for names in "node:7460", "../node", "node,", "ca":
        assert command("certs", "--dir", tmp_path / "bad", names).returncode == 1
    assert not (tmp_path / "bad").exists()
