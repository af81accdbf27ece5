"""What an operator or a task does to a running Druid, and a model of the rows that it should then serve."""

from __future__ import annotations

import http.server
import json
import threading
from typing import Any

from .services import COORDINATOR, HOST, OVERLORD, Druid, Properties

Row = dict[str, Any]


def days(first: int, count: int = 1) -> str:
    return f"2024-01-{first:02}T00:00:00.000Z/2024-01-{first + count:02}T00:00:00.000Z"


def same(what: str, seen: Any, wanted: Any) -> None:
    if seen != wanted:
        raise AssertionError(f"{what}: wanted {wanted!r}, got {seen!r}")


class Files(http.server.ThreadingHTTPServer):
    """Serves task input. While the gate is shut, a task that reads it stays in the middle of its work."""

    class Handler(http.server.BaseHTTPRequestHandler):
        server: Files

        def do_GET(self) -> None:
            self.server.asked.set()
            self.server.gate.wait()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(self.server.bodies[int(self.path[1:])].encode())

        def log_message(self, *_: Any) -> None:
            pass

    def __init__(self, port: int) -> None:
        super().__init__((HOST, port), self.Handler)
        self.bodies: list[str] = []
        self.asked, self.gate = threading.Event(), threading.Event()
        self.gate.set()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def source(self, *parts: list[Row]) -> Properties:
        first = len(self.bodies)
        self.bodies += ["\n".join(map(json.dumps, rows)) for rows in parts]
        return {
            "type": "http",
            "uris": [f"http://{HOST}:{self.server_port}/{first + n}" for n in range(len(parts))],
        }


class Operations:
    """`self.rows` is the model: what each datasource should hold right now."""

    def __init__(self, cluster: Druid) -> None:
        self.cluster, self.major, self.until = cluster, cluster.major, cluster.until
        self.marking = f"{OVERLORD if self.major >= 33 else COORDINATOR}/datasources"
        self.files = Files(cluster.port["files"])
        self.rows: dict[str, list[Row]] = {}
        self.finished: list[str] = []
        self.serial = 0

    def get(self, path: str) -> Any:
        return self.cluster.call("GET", path)

    def post(self, path: str, body: Any = None) -> Any:
        return self.cluster.call("POST", path, body)

    def generate(self, day: int, hours: int) -> list[Row]:
        self.serial += 1
        return [
            {
                "ts": f"2024-01-{day:02}T{hour:02}:{minute:02}:00Z",
                "page": f"p{minute}",
                "städte": "Köln",
                "added": self.serial * 1000 + hour + minute,
            }
            for hour in range(hours)
            for minute in (5, 25, 45)
        ]

    def submit(self, task: Properties) -> str:
        return str(self.post(f"{OVERLORD}/task", task)["task"])

    def status(self, task: str) -> Properties:
        return dict(self.get(f"{OVERLORD}/task/{task}/status")["status"])

    def finish(self, task: str) -> None:
        self.until(f"end of {task}", lambda: self.status(task)["status"] != "RUNNING", seconds=120)
        status = self.status(task)
        same(f"{task} ({status.get('errorMsg')})", status["status"], "SUCCESS")
        self.finished.append(task)

    def ingest(
        self,
        name: str,
        source: list[Row] | Properties,
        grain: str,
        replace: str | None = None,
        lock: str | None = None,
    ) -> str:
        """Submit a native batch task that overwrites the interval `replace`, or else appends."""
        if isinstance(source, list):
            source = {"type": "inline", "data": "\n".join(map(json.dumps, source))}
        return self.submit(
            {
                "type": "index_parallel",
                "context": {"taskLockType": lock} if lock else {},
                "spec": {
                    "dataSchema": {
                        "dataSource": name,
                        "timestampSpec": {"column": "ts"},
                        "dimensionsSpec": {
                            "dimensions": ["page", "städte", {"type": "long", "name": "added"}]
                        },
                        "granularitySpec": {
                            "segmentGranularity": grain,
                            "rollup": False,
                            "intervals": replace and [replace],
                        },
                    },
                    "ioConfig": {
                        "type": "index_parallel",
                        "inputSource": source,
                        "inputFormat": {"type": "json"},
                        "appendToExisting": not replace,
                    },
                    "tuningConfig": {
                        "type": "index_parallel",
                        "maxNumConcurrentSubTasks": len(source.get("uris", "1")),
                        "taskStatusCheckPeriodMs": 200,
                    },
                },
            }
        )

    def create(self, name: str, day_count: int, hours: int) -> None:
        self.rows[name] = [row for day in range(1, day_count + 1) for row in self.generate(day, hours)]
        self.finish(self.ingest(name, self.rows[name], "HOUR", replace=days(1, day_count)))
        self.settle(name, day_count * hours)

    def take_day(self, day: int) -> list[Row]:
        taken = [row for row in self.rows["events"] if int(row["ts"][8:10]) == day]
        self.rows["events"] = [row for row in self.rows["events"] if row not in taken]
        return taken

    def used(self, name: str, interval: str = days(1, 30)) -> list[Properties]:
        """Asks the Coordinator to read the database (or the cache, where there is one), not its last poll."""
        return list(self.post(f"{COORDINATOR}/metadata/datasources/{name}/segments?full", [interval]))

    def act(self, task: Properties, **action: Any) -> Any:
        return self.post(f"{OVERLORD}/action", {"task": task, "action": action})["result"]

    def unused(self, interval: str) -> int:
        return len(
            self.act(
                {"type": "noop", "dataSource": "events"},
                type="segmentListUnused",
                dataSource="events",
                interval=interval,
            )
        )

    def settle(self, name: str, segments: int | None = None) -> None:
        """Wait until the Historical serves exactly the used segments, and its sums by day equal the model's."""

        def ids(path: str) -> set[str]:
            return set(self.get(f"{COORDINATOR}/{path}/{name}/segments") or [])

        def strays() -> set[str]:
            stored = {segment["identifier"] for segment in self.used(name)}
            return (stored ^ ids("datasources")) | (stored ^ ids("metadata/datasources"))

        def sums() -> dict[str, tuple[int, int]]:
            reply = self.cluster.call(
                "POST",
                "/druid/v2",
                {
                    "queryType": "timeseries",
                    "dataSource": name,
                    "intervals": [days(1, 30)],
                    "granularity": "day",
                    "aggregations": [
                        {"type": "count", "name": "n"},
                        {"type": "longSum", "name": "s", "fieldName": "added"},
                    ],
                },
                service="historical",
            )
            return {
                r["timestamp"][:10]: (r["result"]["n"], r["result"]["s"]) for r in reply if r["result"]["n"]
            }

        model: dict[str, tuple[int, int]] = {}
        for row in self.rows[name]:
            count, total = model.get(row["ts"][:10], (0, 0))
            model[row["ts"][:10]] = (count + 1, total + row["added"])
        if segments is not None:
            self.until(f"used segments of {name}", lambda: len(self.used(name)), segments)
        self.until(f"segments of {name} that are not stored, polled and served alike", strays, set())
        self.until(f"rows and sums of {name}", sums, model, 30)

    def hold(self, name: str, task_id: str, priority: int = 50) -> Properties:
        """Start a task that does nothing, so that task actions can be sent in its name."""
        task = {
            "type": "noop",
            "id": task_id,
            "groupId": task_id,
            "dataSource": name,
            "runTime": 600_000,
            "context": {"priority": priority},
        }
        self.submit(task)
        self.until(
            f"start of {task_id}", lambda: task_id in [t["id"] for t in self.get(f"{OVERLORD}/runningTasks")]
        )
        return task

    def release(self, task: Properties) -> None:
        self.post(f"{OVERLORD}/task/{task['id']}/shutdown")
        self.until("shutdown", lambda: self.status(task["id"])["status"], "FAILED")

    def allocate(self, task: Properties, day: int, sequence: str, lock: str = "EXCLUSIVE") -> Properties:
        return dict(
            self.act(
                task,
                type="segmentAllocate",
                dataSource=task["dataSource"],
                timestamp=days(day)[:24],
                queryGranularity="NONE",
                preferredSegmentGranularity="DAY",
                sequenceName=sequence,
                skipSegmentLineageCheck=True,
                taskLockType=lock,
            )
        )

    def swap_offsets(self, task: Properties, start: int | None, end: int) -> bool:
        def offsets(value: int | None) -> Properties:
            return {"type": "object", "object": None if value is None else {"0": value}}

        return bool(
            self.act(
                task,
                type="segmentTransactionalInsert",
                segments=[],
                dataSource=task["dataSource"],
                supervisorId=task["dataSource"],
                startMetadata=offsets(start),
                endMetadata=offsets(end),
            )["success"]
        )

    def use_supervisors(self, on: bool) -> None:
        if self.major >= 33:
            self.post(
                f"{OVERLORD}/compaction/config/cluster",
                {"compactionTaskSlotRatio": 0.5, "useSupervisors": on},
            )
