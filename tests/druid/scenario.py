"""An operator's day, which makes Druid send every kind of statement that it has."""

import json
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .operations import Operations, days, same
from .services import COORDINATOR, OVERLORD, Properties, dotted


class Scenario(Operations):
    def run(self) -> None:
        for step in self.steps():
            print(step.__name__, flush=True)
            step()

    def steps(self) -> list[Callable[[], None]]:
        first_release = {
            self.concurrent_append_and_replace: 28,
            self.compaction_supervisor: 33,
            self.restart_with_centralized_schemas: 33,
            self.cascade_spec_is_stored: 37,
        }
        steps = [
            self.dynamic_config,
            self.config_compare_and_swap,
            self.ingest_120_segments,
            self.append,
            self.overwrite,
            self.concurrent_append_and_replace,
            self.read_110_intervals,
            self.allocation_and_offsets,
            self.lock_revocation,
            self.drop_and_load_rules,
            self.mark_unused_and_used,
            self.kill_task,
            self.compact_task,
            self.auto_compaction,
            self.compaction_supervisor,
            self.cascade_spec_is_stored,
            self.supervisor_history,
            self.task_storage,
            self.restart_with_other_sql_paths,
            self.append,
            self.concurrent_append_and_replace,
            self.read_110_intervals,
            self.disable_and_enable_datasource,
            self.restart_with_centralized_schemas,
            self.append,
            self.final_row_counts,
        ]
        return [step for step in steps if self.major >= first_release.get(step, 0)]

    def dynamic_config(self) -> None:
        self.post(
            f"{COORDINATOR}/rules/_default",
            [{"type": "loadForever", "tieredReplicants": {"_default_tier": 1}}],
        )
        for moves in (7, 8):  # the first write inserts, the second updates
            self.post(f"{COORDINATOR}/config", {"millisToWaitBeforeDeleting": 1, "maxSegmentsToMove": moves})
            self.until("config", lambda: self.get(f"{COORDINATOR}/config")["maxSegmentsToMove"], moves)
        for query, wanted in (("?count=1", [8]), ("?count=9", [8, 7]), ("", [7, 8])):
            history = self.get(f"{COORDINATOR}/config/history{query}")
            same(
                f"audit{query}",
                [json.loads(entry["payload"])["maxSegmentsToMove"] for entry in history],
                wanted,
            )
        same("audit comment", history[0]["auditInfo"]["comment"], "it's a drill")
        self.post(f"{OVERLORD}/worker", {"type": "default", "selectStrategy": {"type": "equalDistribution"}})
        self.post(f"{COORDINATOR}/lookups/config", {})

    def config_compare_and_swap(self) -> None:
        path = f"{COORDINATOR}/config/compaction"
        self.post(f"{path}/taskslots?ratio=0.5&max=3")
        self.use_supervisors(False)
        with ThreadPoolExecutor() as pool:  # writers race on one row; none may be lost
            list(pool.map(lambda ratio: self.post(f"{path}/taskslots?{ratio}"), ["ratio=0.75", "max=4"]))
        self.until(
            "both writes",
            lambda: [self.get(path)[key] for key in ("compactionTaskSlotRatio", "maxCompactionTaskSlots")],
            [0.75, 4],
        )

    def ingest_120_segments(self) -> None:
        self.create("events", 5, 24)  # more than one batch, IN list and fetch of 100

    def append(self) -> None:
        parts = [self.generate(1, 2), self.generate(1, 2)]
        self.finish(
            self.ingest("events", self.files.source(*parts), "HOUR")
        )  # two subtasks allocate side by side
        self.rows["events"] += parts[0] + parts[1]
        self.settle("events")

    def overwrite(self) -> None:
        self.take_day(2)
        rows = self.generate(2, 5)
        self.finish(self.ingest("events", rows, "DAY", replace=days(2)))
        self.rows["events"] += rows
        self.settle("events", 120 + 4 - 23)
        self.until("overshadowed segments marked unused", lambda: self.unused(days(2)), 24)

    def concurrent_append_and_replace(self) -> None:
        replacing, appended = self.generate(2, 4), self.generate(2, 3)
        stream = self.hold("events", f"stream_{self.serial}")
        self.files.asked.clear()
        self.files.gate.clear()
        try:
            replace = self.ingest(
                "events", self.files.source(replacing), "DAY", replace=days(2), lock="REPLACE"
            )
            self.until("the replace task reading its input", self.files.asked.is_set)
            self.finish(self.ingest("events", appended, "DAY", lock="APPEND"))
            self.allocate(stream, 2, stream["id"], lock="APPEND")  # still pending when the replace commits
        finally:
            self.files.gate.set()
        self.finish(replace)
        self.release(stream)
        self.take_day(2)
        self.rows["events"] += replacing + appended
        self.until("the new segment and the upgraded one", lambda: len(self.used("events", days(2))), 2)
        same("versions left", len({segment["version"] for segment in self.used("events", days(2))}), 1)
        self.settle("events")

    def allocation_and_offsets(self) -> None:
        task = self.hold("clicks", "clicks_reader")
        numbers = [self.allocate(task, 1, sequence)["shardSpec"]["partitionNum"] for sequence in "abac"]
        same("partitions for sequences a, b, a, c", numbers, [0, 1, 0, 2])
        swaps = [
            self.swap_offsets(task, start, end) for start, end in ((None, 10), (10, 20), (10, 30), (20, 30))
        ]
        same("first, next, stale and next offsets", swaps, [True, True, False, True])
        self.release(task)

    def lock_revocation(self) -> None:
        low, high = (
            self.hold("clicks", "clicks_low", priority=10),
            self.hold("clicks", "clicks_high", priority=90),
        )
        for task in (low, high):
            same("granted", self.act(task, type="lockTryAcquire", interval=days(9))["revoked"], False)
        same("the weaker lock", [lock["revoked"] for lock in self.act(low, type="lockList")], [True])
        self.release(low)
        self.release(high)

    def read_110_intervals(self) -> None:
        """Without a cache, Druid ORs 100 intervals into one statement and holds two results open at once."""
        hours = [f"2024-01-{1 + n // 24:02}T{n % 24:02}:00:00.000Z/PT1H" for n in range(110)]
        found = self.post(f"{COORDINATOR}/metadata/datasources/events/segments", hours)
        same("ids", set(found), {s["identifier"] for s in self.used("events", "2024-01-01/2024-01-05T14:00")})

    def drop_and_load_rules(self) -> None:
        path = f"{COORDINATOR}/rules/events"
        self.post(path, [{"type": "dropByInterval", "interval": days(5)}])
        dropped = self.take_day(5)
        self.until("dropped segments", lambda: self.unused(days(5)), 24)
        self.settle("events")
        self.post(
            path, [{"type": "loadByPeriod", "period": "P100Y", "tieredReplicants": {"_default_tier": 1}}]
        )
        same("current rule", [rule["type"] for rule in self.get(path)], ["loadByPeriod"])
        time.sleep(2)  # a Coordinator run that began under the old rule would drop them again
        self.post(f"{self.marking}/events/markUsed", {"interval": days(5)})
        self.rows["events"] += dropped
        self.settle("events")
        for query in ("events/history", "events/history?count=9"):
            same(query, len(self.get(f"{COORDINATOR}/rules/{query}")), 2)
        same("history of all rules", len(self.get(f"{COORDINATOR}/rules/history?count=2")), 2)

    def mark_unused_and_used(self) -> None:
        path = f"{self.marking}/events"
        ids = sorted(segment["identifier"] for segment in self.used("events", days(4)))
        same("by id", self.post(f"{path}/markUnused", {"segmentIds": ids[:3]})["numChangedSegments"], 3)
        same("one id", self.cluster.call("DELETE", f"{path}/segments/{ids[3]}")["segmentStateChanged"], True)
        same(
            "by interval",
            self.post(f"{path}/markUnused", {"interval": days(4)})["numChangedSegments"],
            20 if self.major >= 33 else 24,
        )  # older releases also count the rows that were unused already
        hidden = self.take_day(4)
        self.settle("events")
        if self.major >= 33:
            absent = {"interval": days(3), "versions": ["no such version", "nor this"]}
            same("by version", self.post(f"{path}/markUnused", absent)["numChangedSegments"], 0)
            query = f"interval={days(4).replace('/', '_')}&limit=5&sortOrder=ASC&lastSegmentId={ids[1]}"
            page = self.get(f"{COORDINATOR}/metadata/datasources/events/unusedSegments?{query}")
            same("a page of unused segments", [s["dataSegment"]["identifier"] for s in page], ids[2:7])
        same("one id back", self.post(f"{path}/segments/{ids[0]}")["segmentStateChanged"], True)
        same(
            "the rest back", self.post(f"{path}/markUsed", {"segmentIds": ids[1:]})["numChangedSegments"], 23
        )
        self.rows["events"] += hidden
        self.settle("events")

    def kill_task(self) -> None:
        same("something to kill", self.unused(days(2)) >= 24, True)
        self.finish(self.submit({"type": "kill", "dataSource": "events", "interval": days(2)}))
        same("unused segments left", self.unused(days(2)), 0)
        self.settle("events")

    def compact_task(self) -> None:
        self.finish(
            self.submit(
                {
                    "type": "compact",
                    "dataSource": "events",
                    "granularitySpec": {"segmentGranularity": "DAY"},
                    "ioConfig": {"type": "compact", "inputSpec": {"type": "interval", "interval": days(1)}},
                }
            )
        )
        self.until("segments of the compacted day", lambda: len(self.used("events", days(1))), 1)
        self.settle("events")

    def compaction_spec(self, name: str) -> Properties:
        return {
            "dataSource": name,
            "skipOffsetFromLatest": "PT0S",
            "granularitySpec": {"segmentGranularity": "DAY"},
        }

    def auto_compaction(self) -> None:
        self.create("orders", 2, 3)
        self.post(f"{COORDINATOR}/config/compaction", self.compaction_spec("orders"))
        self.settle("orders", 2)
        same("compaction state stored", all(s.get("lastCompactionState") for s in self.used("orders")), True)
        self.cluster.call("DELETE", f"{COORDINATOR}/config/compaction/orders")

    def disable_and_enable_datasource(self) -> None:
        path = f"{self.marking}/orders"
        self.cluster.call("DELETE", path)
        same("used segments", self.used("orders"), [])
        self.post(path)
        self.settle("orders", 2)  # the hourly segments that compaction overshadowed stay unused

    def compaction_supervisor(self) -> None:
        self.create("Sensor-Readings", 2, 3)
        self.use_supervisors(True)
        self.post(
            f"{OVERLORD}/supervisor", {"type": "autocompact", "spec": self.compaction_spec("Sensor-Readings")}
        )
        self.settle("Sensor-Readings", 2)
        if self.major >= 37:
            same(
                "fingerprints",
                all(s.get("indexingStateFingerprint") for s in self.used("Sensor-Readings")),
                True,
            )
        path = f"{OVERLORD}/supervisor/autocompact__Sensor-Readings"
        for verb in ("suspend", "resume", "suspend"):
            self.post(f"{path}/{verb}")
        same(
            "history",
            [entry["spec"]["suspended"] for entry in self.get(f"{path}/history")],
            [True, False, True, False],
        )

    def cascade_spec_is_stored(self) -> None:
        """A cascade always runs on the multi-stage engine, which is absent, so this one stays suspended."""
        dynamic = {"type": "dynamic", "maxRowsPerSegment": 1_000_000}
        self.post(
            f"{OVERLORD}/supervisor",
            {
                "type": "autocompact",
                "suspended": True,
                "spec": {
                    "type": "reindexCascade",
                    "dataSource": "orders",
                    "defaultSegmentGranularity": "DAY",
                    "defaultPartitionsSpec": dynamic,
                    "ruleProvider": {
                        "type": "inline",
                        "partitioningRules": [
                            {
                                "id": "monthly",
                                "olderThan": "P30D",
                                "segmentGranularity": "MONTH",
                                "partitionsSpec": dynamic,
                            }
                        ],
                        "deletionRules": [
                            {
                                "id": "no-p5",
                                "olderThan": "P90D",
                                "deleteWhere": {"type": "selector", "dimension": "page", "value": "p5"},
                            }
                        ],
                    },
                },
            },
        )
        history = self.get(f"{OVERLORD}/supervisor/autocompact__orders/history")
        same("stored spec", [entry["spec"]["spec"]["type"] for entry in history], ["reindexCascade"])

    def supervisor_history(self) -> None:
        path = f"{OVERLORD}/supervisor"
        for sources in (["clicks"], ["views"]):
            self.post(path, {"type": "NoopSupervisorSpec", "id": "idle", "dataSources": sources})
        self.post(f"{path}/idle/terminate")
        history = [
            (entry["spec"].get("id"), entry["spec"]["dataSources"])
            for entry in self.get(f"{path}/idle/history")
        ]
        same("history, newest first", history, [(None, ["views"]), ("idle", ["views"]), ("idle", ["clicks"])])
        same("history of all supervisors", len(self.get(f"{path}/history")["idle"]), 3)
        if self.major >= 37:
            same("limited history", len(self.get(f"{path}/idle/history?count=2")), 2)

    def task_storage(self) -> None:
        listed = {task["id"] for task in self.get(f"{OVERLORD}/tasks?state=complete")}
        same("finished tasks missing from the list", set(self.finished) - listed, set())
        newest = self.get(f"{OVERLORD}/tasks?state=complete&datasource=events&max=2")
        same("limited list", [task["dataSource"] for task in newest], ["events", "events"])
        payload = self.get(f"{OVERLORD}/task/{self.finished[0]}")["payload"]
        same(
            "stored payload",
            payload["spec"]["dataSchema"]["dimensionsSpec"]["dimensions"][1]["name"],
            "städte",
        )
        self.cluster.call("DELETE", f"{OVERLORD}/pendingSegments/clicks?interval=2000-01-01/2001-01-01")

    def restart(self, settings: Properties) -> None:
        """Stop the Coordinator and Overlord under a running task, and come back on the existing tables."""

        def state() -> list[Any]:
            return [
                self.get(f"{COORDINATOR}/rules"),
                self.get(f"{COORDINATOR}/config")["maxSegmentsToMove"],
                sorted(self.get(f"{OVERLORD}/supervisor")),
                self.status(self.finished[0])["status"],
                [(lock["interval"], lock["version"]) for lock in self.act(task, type="lockList")],
            ]

        name = f"survivor_{self.serial}"
        task = self.hold(name, name)
        pending = self.allocate(task, 2, name)
        same("offsets before", self.swap_offsets(task, None, 30), True)
        before = state()
        self.cluster.stop("coordinator")
        self.cluster.start("coordinator", dotted("druid", settings))
        self.cluster.await_ready()
        self.until("rules, config, supervisors, task status and locks", state, before)
        same("the same pending segment", self.allocate(task, 2, name), pending)
        same("offsets after", self.swap_offsets(task, 30, 40), True)
        # The task stays, so the database ends up with live locks and pending segments in it.

    def restart_with_other_sql_paths(self) -> None:
        self.use_supervisors(False)  # or else 37 may refuse to start without its cache
        self.restart(
            {
                "indexer.tasklock.batchSegmentAllocation": self.major < 28,
                "manager.segments.useCache": "always",  # 33, where the default is never
                "manager.segments.useIncrementalCache": "never",  # 37, where it is ifSynced
                "coordinator.kill.on": True,
                "coordinator.kill.period": "PT10S",
                "coordinator.kill.durationToRetain": "P36500D",
            }
        )

    def restart_with_centralized_schemas(self) -> None:
        """Adds a table, and two columns to the full segments table, which the Coordinator then fills."""
        self.restart(
            {
                "centralizedDatasourceSchema.enabled": True,
                "centralizedDatasourceSchema.backFillPeriod": 2000,
                "manager.segments.killUnused.enabled": True,
                "manager.segments.killUnused.dutyPeriod": "PT10S",
            }
        )
        self.until(
            "columns of events",
            lambda: sorted(
                column["name"]
                for column in self.post(f"{COORDINATOR}/metadata/dataSourceInformation", ["events"])[0][
                    "rowSignature"
                ]
            ),
            ["__time", "added", "page", "städte"],
        )

    def final_row_counts(self) -> None:
        for name in self.rows:
            self.settle(name)
