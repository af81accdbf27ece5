"""Starts Dolmen and PostgreSQL on loopback, for tests and benchmarks."""

import fcntl
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "dolmen")
DOLMEN = Path(os.environ.get("DOLMEN_BINARY", ROOT / "target/debug/dolmen")).resolve()
POSTGRES = (CACHE / "postgres").resolve()

OFFLINE = {"AWS_EC2_METADATA_DISABLED": "true"}

# PostgreSQL does not run as root.
POSTGRES_USER = "nobody" if os.geteuid() == 0 else None


def eventually(test, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := test()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


def address(url):
    return urlsplit(url).netloc.rpartition("@")[2]


def password(url):
    return urlsplit(url).password


def is_free(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


@contextmanager
def ports():
    """Reserves a hundred ports, in the same way as the tests in Rust."""
    for base in range(21000, 32000, 100):
        with open(Path(tempfile.gettempdir(), f"dolmen-test-ports-{base}"), "w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            if all(map(is_free, range(base, base + 100))):
                yield base
                return
    raise AssertionError("no ports are free")


def command(*arguments, stdin="", **variables):
    line = [DOLMEN, *map(str, arguments)]
    return subprocess.run(
        line, env=OFFLINE | variables, input=stdin, text=True, capture_output=True, check=False
    )


def succeeded(result):
    assert result.returncode == 0, result.stderr
    return result.stdout


def assert_refused(result, cause):
    assert result.returncode == 1 and cause in result.stderr, result.stderr


class Cluster:
    def __init__(self, directory, process):
        self.directory, self.process = directory, process

    def destroy(self):
        """Kills every process at once, and deletes every node's data."""
        nodes = self.nodes()
        self.process.kill()
        for node in nodes:
            with suppress(ProcessLookupError):
                os.kill(node["pid"], signal.SIGKILL)
        self.process.wait()
        for node in nodes:
            eventually(lambda node=node: is_free(urlsplit(node["grpc"]).port))
            shutil.rmtree(self.directory / f"node-{node['id']}")

    def description(self):
        return json.loads((self.directory / "cluster.json").read_text())

    def nodes(self):
        return self.description()["nodes"]

    def attempt(self, *arguments, stdin="", nodes=None, **variables):
        endpoints = ",".join(node["grpc"] for node in nodes or self.nodes())
        variables = {"DOLMEN_ENDPOINTS": endpoints, "DOLMEN_TOKEN": self.description()["token"]} | variables
        return command(*arguments, "--patience", "60s", stdin=stdin, **variables)

    def run(self, *arguments, **options):
        return succeeded(self.attempt(*arguments, **options))

    def run_example(self, line, **variables):
        """Runs a program whose first endpoint is a port that nothing listens on."""
        with ports() as unused:
            endpoints = ",".join([f"http://127.0.0.1:{unused}", *(node["grpc"] for node in self.nodes())])
            variables |= {"DOLMEN_ENDPOINTS": endpoints, "DOLMEN_TOKEN": self.description()["token"]}
            return subprocess.check_output(line, env=os.environ | variables, text=True)

    def refuses(self, cause, *arguments, **options):
        assert_refused(self.attempt(*arguments, **options), cause)

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "-o", "json", **options))

    def roles(self):
        """Returns the leader, and then the followers."""
        leader = eventually(lambda: self.json("cluster", "status")["leader"])
        return sorted(self.nodes(), key=lambda node: node["id"] != leader)

    def successor(self, old):
        """Waits until the other nodes have a leader of their own, and returns it."""
        others = [node for node in self.nodes() if node["id"] != old["id"]]

        def leader():
            leader = self.json("cluster", "status", nodes=others)["leader"]
            return next((node for node in others if node["id"] == leader), None)

        return eventually(leader)

    def await_all(self):
        for node in self.nodes():
            self.run("table", "list", nodes=[node])

    @contextmanager
    def paused(self, *nodes):
        for node in nodes:
            os.kill(node["pid"], signal.SIGSTOP)
        try:
            yield
        finally:
            for node in nodes:
                os.kill(node["pid"], signal.SIGCONT)


@contextmanager
def dolmen(parent=None, flags=(), binary=DOLMEN, **variables):
    with tempfile.TemporaryDirectory(dir=parent) as directory, ports() as base:
        line = [binary, "dev", "--dir", directory, "--base-port", str(base), *map(str, flags)]
        with subprocess.Popen(line, stdout=subprocess.DEVNULL, env=OFFLINE | variables) as dev:
            try:
                eventually(lambda: Path(directory, "cluster.json").exists() or dev.poll() is not None, 300)
                assert dev.poll() is None
                yield Cluster(Path(directory), dev)
            finally:
                dev.terminate()


@contextmanager
def postgres(settings=("fsync=off",), standbys=0, parent=None):
    """Yields the URL of an empty database in the C locale, on a primary with this many standbys."""

    def run(program, *arguments):
        command = [POSTGRES / program, *arguments]
        subprocess.run(command, user=POSTGRES_USER, cwd="/", check=True, stdout=subprocess.DEVNULL)

    with tempfile.TemporaryDirectory(dir=parent) as directory, ports() as base:
        directory = os.path.abspath(directory)
        if POSTGRES_USER:
            shutil.chown(directory, POSTGRES_USER)
        servers = []

        def start(number):
            options = [f"port={base + number}", "listen_addresses=127.0.0.1", "unix_socket_directories="]
            flags = [f"--{option}" for option in [*options, "timezone=UTC", *settings]]
            command = [POSTGRES / "postgres", "-D", f"{directory}/{number}", *flags]
            servers.append(subprocess.Popen(command, user=POSTGRES_USER, cwd="/", stderr=subprocess.DEVNULL))
            ready = [
                POSTGRES / "pg_isready",
                "-q",
                "-h",
                "127.0.0.1",
                "-p",
                str(base + number),
                "-U",
                "druid",
            ]
            eventually(lambda: subprocess.call(ready) == 0)

        try:
            run(
                "initdb",
                "-D",
                f"{directory}/0",
                "-U",
                "druid",
                "-A",
                "trust",
                "--locale=C",
                "-E",
                "UTF8",
                "-N",
            )
            start(0)
            primary = ["-h", "127.0.0.1", "-p", str(base), "-U", "druid"]
            for number in range(1, standbys + 1):
                run("pg_basebackup", *primary, "-D", f"{directory}/{number}", "-R", "-c", "fast")
                start(number)
            if standbys:
                wait_for_one = "ALTER SYSTEM SET synchronous_standby_names = 'ANY 1 (*)'"
                run("psql", *primary, "-d", "postgres", "-c", wait_for_one, "-c", "SELECT pg_reload_conf()")
            run("createdb", *primary, "druid")
            yield f"postgresql://druid@127.0.0.1:{base}/druid"
        finally:
            for server in servers:
                server.send_signal(signal.SIGINT)
                server.wait()
