"""The work that goes on during the faults, on every node and through both interfaces, and its record."""

import itertools
import json
import time
from collections import defaultdict
from importlib import import_module

import grpc
import psycopg

from fleet import TOKEN
from recovery.support import segment
from sql.outcomes import connect

HAPPENED, NOT_HAPPENED, IN_DOUBT = "happened", "not-happened", "may-have-happened"
REGISTERS = [f"register-{number}" for number in range(3)]
SERVICES = {
    "config": "Config",
    "segments": "Segments",
    "pending": "PendingSegments",
    "audit": "Audit",
    "workers": "CompactionWorkers",
}
DAY = "2020-01-01T00:00:00.000Z/2020-01-02T00:00:00.000Z"
CHANNEL = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_reconnect_backoff_ms", 100),
    ("grpc.min_reconnect_backoff_ms", 100),
    ("grpc.initial_reconnect_backoff_ms", 100),
]

# Each is the class of errors that a fault may cause. Any other fails the run.
GRPC_TROUBLE = {
    "UNAVAILABLE",
    "UNKNOWN",
    "DEADLINE_EXCEEDED",
    "CANCELLED",
    "ABORTED",
    "FAILED_PRECONDITION",
    "INTERNAL",
}
SQL_TROUBLE = ("08", "40P01", "55P03", "25P03")


def messages(name):
    return import_module(f"dolmen.v1.{name}_pb2")


def offsets(count):
    return json.dumps({"type": "object", "object": count}).encode()


class Record:
    def __init__(self):
        self.numbers = itertools.count()
        self.operations = []
        self.outcomes = defaultdict(dict)
        self.allocated = []
        self.acknowledged = 0

    def has_each_kind(self):
        return len(self.outcomes) == 5 and all(HAPPENED in list(it.values()) for it in self.outcomes.values())

    def name(self):
        return f"v{next(self.numbers)}"


class Client:
    """Does random work through one host. A write over gRPC that goes unanswered is sent again through another."""

    def __init__(self, host, hosts, record, random):
        self.host, self.hosts, self.record, self.random = host, hosts, record, random
        self.channels, self.connection, self.seen, self.published = {}, None, {}, 0

    def close(self):
        for it in [*self.channels.values(), self.connection]:
            if it:
                it.close()

    def call(self, service, method, **fields):
        """Returns the outcome, and the response if there is one."""
        request = getattr(messages(service), f"{method}Request")(**fields)
        is_write, outcome = hasattr(request, "request_id"), NOT_HAPPENED
        if is_write:
            request.request_id.id = self.record.name()
        for host in [self.host, *self.random.choices(self.hosts, k=2 * is_write)]:
            if host not in self.channels:
                self.channels[host] = grpc.insecure_channel(host.grpc, CHANNEL)
            stub = getattr(import_module(f"dolmen.v1.{service}_pb2_grpc"), f"{SERVICES[service]}Stub")
            try:
                send = getattr(stub(self.channels[host]), method)
                return HAPPENED, send(request, metadata=[("authorization", f"Bearer {TOKEN}")], timeout=1)
            except grpc.RpcError as error:
                if error.code().name not in GRPC_TROUBLE:
                    raise
                if ("dolmen-outcome", NOT_HAPPENED) not in (error.trailing_metadata() or ()):
                    outcome = IN_DOUBT
                if error.code().name == "FAILED_PRECONDITION":
                    break
        return outcome, None

    def transact(self, work):
        """Runs a function on the SQL connection, and returns the outcome and its result."""
        try:
            if not self.connection or self.connection.closed:
                self.connection = connect(self.host.url(), connect_timeout=2)
        except psycopg.OperationalError:
            time.sleep(0.05)
            return NOT_HAPPENED, None
        try:
            return HAPPENED, work(self.connection)
        except psycopg.Error as error:
            if not (error.sqlstate or "08").startswith(SQL_TROUBLE):
                raise
            return IN_DOUBT if error.sqlstate in (None, "08007") else NOT_HAPPENED, None

    def operate(self, key, expected, written, act):
        start = time.monotonic_ns()
        outcome, read = act()
        if outcome == HAPPENED or (written and outcome == IN_DOUBT):
            end = time.monotonic_ns() if outcome == HAPPENED else None
            self.record.operations.append(
                {"key": key, "expected": expected or read, "written": written, "start": start, "end": end}
            )
            self.seen[key] = written or read
            self.record.acknowledged += bool(written and end)

    def grpc_read(self):
        def act():
            outcome, response = self.call("config", "GetConfig", name=key)
            return outcome, response and response.payload.decode()

        self.operate(key := self.random.choice(REGISTERS), None, None, act)

    def sql_read(self):
        def read(connection):
            return (
                connection.execute("SELECT payload FROM druid_config WHERE name = %s", [key])
                .fetchone()[0]
                .decode()
            )

        self.operate(key := self.random.choice(REGISTERS), None, None, lambda: self.transact(read))

    def next_write(self):
        key = self.random.choice(REGISTERS)
        return key, self.random.choice([None, self.seen.get(key)]), self.record.name()

    def grpc_write(self):
        key, expected, written = self.next_write()
        write = {"name": key, "payload": written.encode(), "expected_payload": expected and expected.encode()}
        self.operate(
            key,
            expected,
            written,
            lambda: (self.call("config", "SetConfig", writes=[write], skip_audit=True)[0], None),
        )

    def sql_write(self):
        key, expected, written = self.next_write()
        update = "UPDATE druid_config SET payload = %s WHERE name = %s" + (
            " AND payload = %s" if expected else ""
        )

        def act():
            values = [written.encode(), key, *([expected.encode()] if expected else [])]
            outcome, count = self.transact(lambda connection: connection.execute(update, values).rowcount)
            return NOT_HAPPENED if count == 0 else outcome, None

        self.operate(key, expected, written, act)

    def grpc_append(self):
        key = self.record.name()
        self.record.outcomes["audit"][key], _ = self.call(
            "audit", "AddAuditEntry", type="chaos", key=key, payload="{}"
        )

    def sql_transfer(self):
        name, accounts = self.record.name(), sorted(self.random.sample(range(8), 2))

        def transfer(connection):
            with connection.transaction():
                for account, change in zip(accounts, [1, -1], strict=True):
                    [balance] = connection.execute(
                        "SELECT balance FROM accounts WHERE id = %s FOR UPDATE", [account]
                    ).fetchone()
                    connection.execute(
                        "UPDATE accounts SET balance = %s WHERE id = %s", [balance + change, account]
                    )
                connection.execute("INSERT INTO transfers VALUES (%s, %s, %s)", [name, *accounts])

        self.record.outcomes["transfers"][name], _ = self.transact(transfer)

    def grpc_allocate(self):
        allocation = {
            "sequence_name": (name := self.record.name()),
            "lock_version": "2020-02-01T00:00:00.000Z",
        }
        outcome, response = self.call(
            "pending", "AllocateSegments", datasource="pending", interval=DAY, allocations=[allocation]
        )
        self.record.outcomes["pending"][name] = outcome
        self.record.allocated += [it.id for it in response.segments] if response else []

    def sql_check_offsets(self):
        query = """SELECT convert_from(commit_metadata_payload, 'UTF8')::json ->> 'object', (SELECT count(*) FROM druid_segments WHERE datasource = 'orders'),
            (SELECT sum(balance) FROM accounts) FROM druid_datasource"""
        if row := self.transact(lambda connection: connection.execute(query).fetchone())[1]:
            assert (int(row[0]), row[2]) == (row[1], 0), (
                f"offsets, segments and balances are out of step: {row}"
            )
            self.published = row[1]

    def grpc_publish(self):
        self.sql_check_offsets()
        version, swap = (
            self.record.name(),
            {"start": offsets(self.published), "end": offsets(self.published + 1)},
        )
        segments = [{"payload": json.dumps(segment(1, version=version)).encode()}]
        self.record.outcomes["segments"][version], _ = self.call(
            "segments", "PublishSegments", segments=segments, offsets=swap
        )

    def grpc_compact(self):
        _, lease = self.call("workers", "LeaseJob", worker=self.record.name(), seconds=1)
        if lease and lease.token:
            output = segment(1, "aged", interval=lease.job.interval, version=lease.version)
            fields = {
                "job_id": lease.job.id,
                "token": lease.token,
                "segments": [{"payload": json.dumps(output).encode()}],
            }
            self.record.outcomes["compactions"][lease.version], _ = self.call(
                "workers", "CompleteJob", **fields
            )

    def run(self, stop):
        work = [self.grpc_read, self.sql_read] * 3 + [self.grpc_write, self.sql_write] * 2
        work += [self.grpc_append, self.grpc_append, self.sql_transfer, self.grpc_allocate, self.grpc_publish]
        work = work * 2 + [self.grpc_compact]
        try:
            while not stop.wait(0.01):
                if self.host in self.hosts:
                    self.random.choice(work)()
        finally:
            self.close()
