"""Runs each node with `dolmen serve`, for tests that start, stop and wipe nodes themselves."""

import json
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import servers
from servers import Cluster, eventually, is_free

SECRET = "the-secret-of-the-test-cluster"
TOKEN = "the-token-of-the-test-admin"
PASSWORD = "the-password-of-the-test-druid"


class Host:
    """A place for a node: a directory and four ports. The node's id changes when it is replaced."""

    def __init__(self, fleet, number):
        self.fleet, self.number, self.process = fleet, number, None
        self.directory = fleet.directory / f"host-{number}"
        self.log = fleet.directory / f"host-{number}.log"
        self.ports = [fleet.base + number + offset for offset in (0, 10, 20, 30)]
        self.grpc, self.http, self.peer, self.sql = (f"127.0.0.1:{port}" for port in self.ports)

    def url(self, user="druid", password=PASSWORD):
        return f"postgresql://{user}:{password}@{self.sql}/druid"

    def description(self):
        addresses = {"grpc": self.grpc, "sql": self.url(), "http": f"http://{self.http}"}
        return {"id": self.number + 1, "pid": self.process.pid} | addresses

    def launch(self, *flags, **variables):
        line = [servers.DOLMEN, "serve", "--data-dir", self.directory, "--exit-with-stdin"]
        line += ["--listen", self.grpc, "--http-listen", self.http]
        line += ["--peer-listen", self.peer, "--sql-listen", self.sql, *self.fleet.flags, *flags]
        with self.log.open("a") as log:
            environment = servers.OFFLINE | self.fleet.variables | variables
            self.process = subprocess.Popen(
                map(str, line), stdin=subprocess.PIPE, stderr=log, env=environment
            )

    def start(self, *flags, **variables):
        self.launch(*flags, **variables)
        eventually(lambda: not is_free(self.ports[0]) or not self.runs())
        return self

    def runs(self):
        return self.process is not None and self.process.poll() is None

    def stop(self):
        self.process.terminate()
        assert self.process.wait() == 0
        self.kill()

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process.stdin.close()

    def wipe(self):
        self.kill()
        shutil.rmtree(self.directory)

    def id(self):
        return json.loads((self.directory / "identity.json").read_text())["node"]


class Fleet(Cluster):
    def __init__(self, directory, base, flags, variables):
        self.directory, self.base, self.flags = directory, base, list(flags)
        self.variables = {"DOLMEN_CLUSTER_SECRET": SECRET, "DOLMEN_SQL_PASSWORD": PASSWORD} | variables
        self.hosts = [Host(self, number) for number in range(7)]

    def description(self):
        return {"token": TOKEN, "nodes": [host.description() for host in self.hosts if host.runs()]}

    def attempt(self, *arguments, **options):
        return super().attempt(*arguments, **self.variables | options)

    def found(self, hosts):
        self.run("cluster", "init", "--new", nodes=[{"grpc": host.grpc} for host in hosts])

    def members(self):
        """Returns each member's role, by id."""
        return {node["id"]: node["role"] for node in self.json("cluster", "status")["nodes"]}

    def leader(self):
        status = eventually(lambda: (it := self.json("cluster", "status"))["leader"] and it)
        address = next(node["peer_address"] for node in status["nodes"] if node["id"] == status["leader"])
        return next(host for host in self.hosts if host.peer == address)

    def await_identical(self):
        def nodes():
            nodes = self.json("cluster", "status")["nodes"]
            return len({node["revision"] for node in nodes}) == 1 and nodes

        assert len({node["state_hash"] for node in eventually(nodes)}) == 1


@contextmanager
def fleet(size=3, flags=(), parent=None, **variables):
    """Yields seven hosts, of which the first `size` run a new cluster."""
    with tempfile.TemporaryDirectory(dir=parent) as directory, servers.ports() as base:
        made = Fleet(Path(directory).resolve(), base, flags, variables)
        try:
            if size:
                made.found([host.start() for host in made.hosts[:size]])
            yield made
        except BaseException:
            for host in made.hosts:
                if host.log.exists():
                    print(host.log.name, *host.log.read_text().splitlines()[-40:], sep="\n", file=sys.stderr)
            raise
        finally:
            for host in made.hosts:
                host.kill()
