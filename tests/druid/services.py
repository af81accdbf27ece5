"""Runs real Apache Druid on loopback."""

import json
import os
import re
import shutil
import subprocess
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import servers

from . import jars
from .jars import write

HOST = "127.0.0.1"
COORDINATOR, OVERLORD = "/druid/coordinator/v1", "/druid/indexer/v1"
Properties = dict[str, Any]

PORTS = {"zookeeper": 0, "coordinator": 1, "indexer": 2, "historical": 3, "files": 5}
HEAP_MB = {"zookeeper": 96, "coordinator": 512, "indexer": 900, "historical": 384}
JVM = [
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:MaxDirectMemorySize=400m",
    "-Duser.timezone=UTC",
    "-Dfile.encoding=UTF-8",
    "-Daws.disableEc2Metadata=true",
    "-Daws.region=us-east-1",
    "--add-exports=java.base/jdk.internal.ref=ALL-UNNAMED",
    "--add-exports=java.base/jdk.internal.misc=ALL-UNNAMED",
    *(f"--add-opens=java.base/{p}=ALL-UNNAMED" for p in ("java.lang", "java.io", "java.nio", "sun.nio.ch")),
]
LOG4J = """<Configuration><Appenders><Console name="out"><PatternLayout pattern="%d{ISO8601} %p [%t] %c{1} - %m%n"/>
</Console></Appenders><Loggers><Root level="info"><AppenderRef ref="out"/></Root></Loggers></Configuration>"""
SQL_ERROR = re.compile(r"PSQLException|java\.sql\.\w*Exception|jdbi\.v2\.exceptions\.")
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Fatal(Exception):
    """The run cannot go on."""


def dotted(prefix: str, values: Properties) -> Properties:
    return {f"{prefix}.{key}": value for key, value in values.items()}


class Druid:
    """ZooKeeper and the Druid services, each a child process with its own folder and log."""

    def __init__(
        self, version: str, overrides: Properties, password: str, work: Path, base_port: int
    ) -> None:
        self.major, self.overrides, self.password, self.work = int(version[:2]), overrides, password, work
        self.port = {name: base_port + offset for name, offset in PORTS.items()}
        self.classpath = jars.druid(version)
        self.running: dict[str, subprocess.Popen[bytes]] = {}

    def properties(self, name: str) -> Properties:
        """Druid's defaults, but small, on loopback, and with every period cut to seconds."""
        common = {
            "host": HOST,
            "bindOnHost": True,
            "plaintextPort": self.port[name],
            "service": f"druid/{name}",
            "zk.service.host": f"{HOST}:{self.port['zookeeper']}",
            "extensions.loadList": [],
            "storage.storageDirectory": self.work / "segments",
            "indexer.logs.directory": self.work / "task-logs",
            "server.http.numThreads": 20,
            "lookup.enableLookupSyncOnStartup": False,
            **dotted("processing", {"numThreads": 1, "numMergeBuffers": 2, "buffer.sizeBytes": 10_000_000}),
        }
        clean_ups = ["audit", "supervisor", "rule", "datasource", "compaction", "segmentSchema"]
        own: dict[str, Properties] = {
            "coordinator": {
                **dotted(
                    "coordinator",
                    {
                        "asOverlord.enabled": True,
                        "asOverlord.overlordService": "druid/overlord",
                        "startDelay": "PT1S",
                        "period": "PT1S",
                        "period.indexingPeriod": "PT3S",
                        "period.metadataStoreManagementPeriod": "PT10S",
                        "loadqueuepeon.http.batchSize": 20,
                        "kill.pendingSegments.on": True,
                        **{f"kill.{kind}.period": "PT10S" for kind in clean_ups},
                    },
                ),
                **dotted(
                    "manager", {f"{kind}.pollDuration": "PT2S" for kind in ("segments", "rules", "config")}
                ),
                **dotted(
                    "indexer",
                    {
                        "storage.type": "metadata",
                        "runner.type": "httpRemote",
                        "queue.startDelay": "PT0S",
                        "queue.storageSyncRate": "PT10S",
                        "tasklock.batchAllocationWaitTime": 0,
                        "logs.kill.enabled": True,
                        "logs.kill.initialDelay": 5000,
                        "logs.kill.durationToRetain": 86_400_000,
                    },
                ),
                "overlord.kill.indexingStates.period": "PT10S",
            },
            "indexer": {
                "worker.capacity": 10,
                "server.http.numThreads": 30,
                "centralizedDatasourceSchema.enabled": True,
                "indexer.task.gracefulShutdownTimeout": "PT1S",
            },
            "historical": {
                "segmentCache.locations": [{"path": "cache", "maxSize": 10**9}],
                "segmentCache.dropSegmentDelayMillis": 0,
            },
        }
        return dotted("druid", {**common, **own[name]})

    def start(self, name: str, extra: Properties | None = None) -> None:
        folder = self.work / name
        if name == "zookeeper":
            main = ["org.apache.zookeeper.server.ZooKeeperServerMain", "runtime.properties"]
            settings: Properties = {
                "clientPortAddress": HOST,
                "clientPort": self.port[name],
                "dataDir": "data",
                "admin.enableServer": False,
                "forceSync": "no",
                "tickTime": 2000,
            }
            shutil.rmtree(
                folder / "data", ignore_errors=True
            )  # an earlier run's nodes would delay the election
        else:
            main = ["org.apache.druid.cli.Main", "server", name]
            settings = {**self.properties(name), **(extra or {}), **self.overrides}
        write(
            folder / "runtime.properties",
            "".join(
                f"{key}={value if isinstance(value, (str, Path)) else json.dumps(value)}\n"
                for key, value in settings.items()
            ),
        )
        write(folder / "log4j2.xml", LOG4J)
        (folder / "tmp").mkdir(exist_ok=True)
        with open(self.work / f"{name}.log", "ab") as log:
            self.running[name] = subprocess.Popen(
                [
                    jars.DRUID_JAVA,
                    f"-Xmx{HEAP_MB[name]}m",
                    *JVM,
                    f"-Djava.io.tmpdir={folder / 'tmp'}",
                    "-cp",
                    os.pathsep.join([str(folder), self.classpath]),
                    *main,
                ],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                env={**os.environ, "DOLMEN_SQL_PASSWORD": self.password, "AWS_EC2_METADATA_DISABLED": "true"},
            )

    def stop(self, name: str, grace: float = 20) -> None:
        process = self.running[name]
        process.terminate()
        try:
            process.wait(grace)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
        del self.running[name]

    def stop_all(self) -> None:
        for name in reversed(list(self.running)):
            self.stop(name, grace=3)

    def check_alive(self) -> None:
        for name, process in self.running.items():
            if process.poll() is not None:
                raise Fatal(f"{name} exited with status {process.returncode}; see {self.work / name}.log")

    def call(self, method: str, path: str, body: Any = None, service: str = "coordinator") -> Any:
        request = urllib.request.Request(
            f"http://{HOST}:{self.port[service]}{path}",
            None if body is None else json.dumps(body).encode(),
            {
                "Content-Type": "application/json",
                "Accept": "application/json",
                "X-Druid-Author": "operator",
                "X-Druid-Comment": "it's a drill",
            },
            method=method,
        )
        try:
            with HTTP.open(request, timeout=90) as reply:
                return json.loads(reply.read() or "null")
        except urllib.error.HTTPError as error:
            raise AssertionError(
                f"{method} {path}: {error.code} {error.read()[:400].decode(errors='replace')}"
            ) from None

    def until(self, what: str, probe: Callable[[], Any], wanted: Any = True, seconds: float = 90) -> None:
        deadline = time.monotonic() + seconds
        while True:
            self.check_alive()
            try:
                seen = probe()
            except (AssertionError, LookupError, OSError) as error:
                seen = error
            if seen == wanted:
                return
            if time.monotonic() > deadline:
                raise AssertionError(f"{what}: wanted {wanted!r}, still {seen!r} after {seconds} s")
            time.sleep(0.3)

    def await_database(self) -> None:
        """A wrong URL or password would otherwise show only as a Druid that never becomes ready."""

        def listening() -> bool:
            if any("UnableToObtainConnection" in line for line in self.sql_errors()):
                raise Fatal("Druid cannot connect to the database")
            return bool(self.call("GET", "/status/health"))

        self.until("the Coordinator", listening, seconds=180)

    def await_ready(self) -> None:
        self.until("task runners", lambda: len(self.call("GET", f"{OVERLORD}/workers")), 1, 180)
        self.until(
            "historicals",
            lambda: any(
                server["type"] == "historical" for server in self.call("GET", f"{COORDINATOR}/servers?simple")
            ),
        )
        self.until("leadership", lambda: self.call("GET", f"{COORDINATOR}/isLeader")["leader"])

    def sql_errors(self) -> list[str]:
        logs = [*self.work.glob("*.log"), *self.work.glob("task-logs/*.log")]
        return [
            f"{log.name}: {line[:300]}"
            for log in logs
            for line in log.read_text(errors="replace").splitlines()
            if SQL_ERROR.search(line)
        ]


@contextmanager
def running(version, overrides, password, work):
    """Yields a Druid that is ready. `overrides` must say where its metadata is. Its logs stay in `work`."""
    with servers.ports() as base:
        druid = Druid(version, overrides, password, work, base)
        try:
            for name in HEAP_MB:
                druid.start(name)
            druid.await_database()
            druid.await_ready()
            yield druid
        finally:
            druid.stop_all()
