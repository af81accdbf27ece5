"""Sends a node damaged input of every kind. It may refuse any of it, and must never panic or stop."""

import gzip
import json
import re
import socket
from contextlib import suppress
from importlib import import_module
from random import Random

import grpc
import pytest

from fleet import TOKEN, fleet
from grpc_client import generate
from recovery.support import sql
from servers import ROOT
from sql.outcomes import connect, describe

from . import mutations
from .mutations import ROUNDS

VALUES = {
    "bool": "t", "int2": "1", "int4": "1", "int8": "1", "float8": "1.5", "numeric": "12345.678", "text": "é",
    "bytea": "a", "date": "2020-01-01", "timestamp": "2020-01-01 10:00", "timestamptz": "2020-01-01 10:00+02",
    "interval": "1 year 2 days 03:04:05", "json": '{"a": [1]}', "jsonb": '{"a": [1]}', "int4[]": "{1,NULL}",
    "text[]": '{a,"b c"}',
}  # fmt: skip

RULES = [
    {"type": "loadByPeriod", "period": "P1M", "includeFuture": True, "tieredReplicants": {"hot": 2}},
    {"type": "dropBeforeByPeriod", "period": "P1Y"},
    {"type": "dropByInterval", "interval": "2020-01-01/2021-01-01"},
]


@pytest.fixture
def random():
    return Random(mutations.SEED)


@pytest.fixture
def host():
    with fleet(1) as cluster:
        yield (host := cluster.hosts[0])
        log = host.log.read_text()
        assert "panicked" not in log, "\n".join(sorted(set(re.findall(r"panicked at (.*\n.*)", log))))
        assert sql(cluster, "SELECT 1") == [(1,)]


def assert_no_bug(results):
    bugs = [cause for cause, result in results if describe(result, "") == "XX000"]
    assert not bugs, bugs[:20]


def test_statements(host, random):
    scripts = [path.read_text() for path in sorted((ROOT / "tests/sql/scripts").glob("*.sql"))]
    corpus = [
        it for script in scripts for it in re.split(r"\n(?! )", script) if it and not it.startswith("--")
    ]
    with connect(host.url()) as connection:

        def run(statement):
            if connection.pgconn.transaction_status:
                connection.pgconn.exec_(b"ROLLBACK")
            connection.pgconn.exec_(b"SET statement_timeout = 200")
            result = connection.pgconn.exec_(statement.encode())
            assert not connection.closed, statement
            return statement, result

        # The good statements keep the tables that the damaged ones need.
        corpus = [it for it in corpus if not it.upper().startswith("COPY")]
        order = (corpus[number % len(corpus)] for number in range(2 * ROUNDS))
        assert_no_bug(run(it) for good in order for it in (mutations.of_sql(good, corpus, random), good))


def test_parameters(host, random):
    with connect(host.url()) as connection:

        def run(type, form):
            query = f"SELECT $1::{type}".encode()
            good = connection.pgconn.exec_params(
                query, [VALUES[type].encode()], result_format=form
            ).get_value(0, 0)
            bad = mutations.of_bytes(good, random)
            result = connection.pgconn.exec_params(query, [bad], None, [form], random.randrange(2))
            return (type, form, bad), result

        assert_no_bug(run(random.choice(list(VALUES)), random.randrange(2)) for _ in range(2 * ROUNDS))


def test_copy(host, random):
    samples = {"text": b"1\ta\\tb\\x41\t\\\\x00\n2\t\\N\t\\N\n\\.\n", "csv": b'1,"a""\n,b",\\x00\r\n2,,\r\n'}
    with connect(host.url()) as connection:
        connection.execute("CREATE TABLE t (n int, name text, payload bytea)")

        def run(form):
            wire, data = connection.pgconn, mutations.of_bytes(samples[form], random)
            wire.exec_(f"COPY t FROM STDIN (FORMAT {form})".encode())
            for part in data[: (cut := random.randrange(len(data)))], data[cut:]:
                wire.put_copy_data(part)
            wire.put_copy_end()
            [result] = iter(wire.get_result, None)
            return data, result

        assert_no_bug(run(random.choice(list(samples))) for _ in range(ROUNDS))


def test_greetings(host, random):
    startup = b"\0\3\0\0user\0druid\0database\0druid\0options\0-c timezone=UTC\0\0"
    first = b"SCRAM-SHA-256\0\0\0\0\x0cn,,n=,r=abcd"
    framed = [(len(body) + 4).to_bytes(4, "big") + body for body in (startup, first, b"c=biws,r=abcd,p=AAAA")]
    for _ in range(ROUNDS // 4):
        with (
            socket.create_connection(("127.0.0.1", host.ports[3]), 60) as connection,
            suppress(ConnectionError),
        ):
            connection.sendall(mutations.of_bytes(b"p".join(framed), random))
            with suppress(OSError):
                connection.shutdown(socket.SHUT_WR)
            while connection.recv(4096):
                pass


def test_specs_segments_and_rules(host, random, tmp_path):
    generate(tmp_path)
    with gzip.open(ROOT / "crates/planner/tests/data/druid-37.jsonl.gz") as lines:
        cases = [case for case in map(json.loads, lines) if case.get("segments")]
    channel = grpc.insecure_channel(host.grpc, [("grpc.enable_http_proxy", 0)])

    def call(service, method, **fields):
        request = getattr(import_module(f"dolmen.v1.{service}_pb2"), f"{method}Request")(**fields)
        stub = getattr(import_module(f"dolmen.v1.{service}_pb2_grpc"), f"{service.title()}Stub")(channel)
        try:
            response = getattr(stub, method)(
                request, metadata=[("authorization", f"Bearer {TOKEN}")], timeout=60
            )
            return list(response) if hasattr(response, "__next__") else response
        except grpc.RpcError as error:
            assert error.code().name in ("INVALID_ARGUMENT", "FAILED_PRECONDITION", "NOT_FOUND"), (
                error,
                fields,
            )

    with channel:
        for number in range(ROUNDS // 2):
            case, name = random.choice(cases), f"source{number}"
            inputs = [case["spec"], case["segments"][:4], RULES]
            inputs[place] = mutations.of_json(inputs[place := random.randrange(3)], random)
            spec, segments, rules = json.loads(json.dumps(inputs).replace('"orders"', f'"{name}"'))
            payloads = [
                {"payload": json.dumps(it).encode()}
                for it in (segments if isinstance(segments, list) else [])
            ]
            call("segments", "PublishSegments", segments=payloads)
            call("rules", "SetRules", datasource=name, payload=json.dumps(rules).encode())
            call("rules", "MatchRule", datasource=name, interval="2020/2021")
            if call("compaction", "SubmitCompaction", spec=json.dumps(spec).encode()):
                call("compaction", "ExplainCompaction", datasource=name)
                call("compaction", "TerminateCompaction", datasource=name)
