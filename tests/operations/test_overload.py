"""More sessions, calls and connections than a node takes."""

import resource
import shlex
import socket
from contextlib import ExitStack, closing

import grpc
import psycopg
import pytest

import servers
from fleet import TOKEN, fleet
from recovery.support import sql
from servers import eventually
from sql.outcomes import connect


def test_more_blocked_statements_than_a_runtime_has_threads_by_default_stop_nothing():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 8192), most))
    with fleet(1) as cluster, ExitStack() as stack:
        url = cluster.hosts[0].url()
        sessions = [stack.enter_context(closing(connect(url))).pgconn for _ in range(600)]
        for session in sessions:
            session.send_query(b"SELECT pg_sleep(2)")

        def has_answered(session):
            session.consume_input()
            return not session.is_busy()

        eventually(lambda: all(map(has_answered, sessions)))
        assert {it.get_result().status for it in sessions} == {psycopg.pq.ExecStatus.TUPLES_OK}


def test_calls_past_the_limit_are_refused_as_retryable_and_an_admin_gets_through():
    with fleet(1) as cluster, grpc.insecure_channel(cluster.hosts[0].grpc) as channel:

        def watch():
            call = channel.unary_stream("/dolmen.v1.Tables/WatchChanges")
            feed = call(b"", metadata=[("authorization", f"Bearer {TOKEN}")])
            next(feed)
            return feed

        feeds = [watch() for _ in range(4096)]
        with pytest.raises(grpc.RpcError, match="4096 calls") as refusal:
            watch()
        assert refusal.value.code() == grpc.StatusCode.UNAVAILABLE
        assert len(cluster.json("user", "list")) == 2
        feeds.pop().cancel()
        assert cluster.json("config", "list") == []


def test_connections_never_take_the_files_that_storage_needs(tmp_path, monkeypatch):
    limited = tmp_path / "dolmen"
    limited.write_text(f'#!/bin/sh\nulimit -n 256\nexec {shlex.quote(str(servers.DOLMEN))} "$@"\n')
    limited.chmod(0o700)
    monkeypatch.setattr(servers, "DOLMEN", limited)
    with fleet(1, ["--snapshot-entries", 1]) as cluster, ExitStack() as stack:
        host = cluster.hosts[0]
        session = stack.enter_context(closing(connect(host.url())))
        with ExitStack() as flood:
            for port in host.ports * 100:
                flood.enter_context(socket.create_connection(("127.0.0.1", port)))
            snapshots = set((host.directory / "snapshots").iterdir())
            session.execute("CREATE TABLE t AS SELECT 1 AS n")
            eventually(lambda: set((host.directory / "snapshots").iterdir()) - snapshots)
            session.execute("UPDATE t SET n = 2")
        assert cluster.json("cluster", "status")["leader"] == 1
        assert sql(cluster, "SELECT n FROM t") == [(2,)]


def test_a_session_cannot_keep_statements_without_end():
    with fleet(1) as cluster, closing(connect(cluster.hosts[0].url())) as session:
        session.execute(";".join(f"PREPARE s{n} AS SELECT 1" for n in range(10_000)))
        with pytest.raises(psycopg.errors.ProgramLimitExceeded, match="prepared statements"):
            session.execute("PREPARE another AS SELECT 1")
        session.execute("DEALLOCATE s0; PREPARE another AS SELECT 1")
