import json
import os
import signal
import uuid

import grpc
import pytest
from pyarrow import parquet
from pyiceberg.table.snapshots import Operation

import servers
from grpc_client import Client

from .support import EVENTS, commit_snapshot, data_file, events, read_like_druid, task, write_manifest

DAY = "2024-01-01T00:00:00.000Z/2024-01-02T00:00:00.000Z"


class Worker:
    """Reads the files of a lease, and publishes one segment that lists their rows' ids."""

    def __init__(self, cluster, datasource):
        self.cluster, self.client, self.datasource = cluster, Client(cluster), datasource

    def call(self, method, **fields):
        return self.client.insist(
            method, datasource=self.datasource, request_id={"id": str(uuid.uuid4())}, **fields
        )

    def lease(self, seconds=60):
        def offered():
            lease = self.call("LeaseIngestion", worker="reader", seconds=seconds)
            return lease.token and lease

        return servers.eventually(offered)

    def complete(self, lease):
        ids = [row["id"] for row in read_like_druid(json.loads(lease.read.task))]
        allocation = {"sequence_name": lease.token, "allocator_id": lease.token, "lock_version": "v1"}
        (pending,) = self.call("AllocateSegments", interval=DAY, allocations=[allocation]).segments
        segment = json.loads(pending.payload) | {
            "size": 1,
            "loadSpec": {"type": "local", "path": "/deep", "ids": ids},
        }
        self.call(
            "CompleteIngestion", token=lease.token, segments=[{"payload": json.dumps(segment).encode()}]
        )

    def ids(self):
        segments = self.client.list("ListSegments", datasource=self.datasource)
        return sorted(id for segment in segments for id in json.loads(segment.payload)["loadSpec"]["ids"])

    def status(self):
        return self.cluster.json("iceberg", "ingestion", "list", "-d", self.datasource)[0]

    def submit(self, table, *flags, **fields):
        spec = json.dumps(task(table, self.datasource, **fields))
        return self.cluster.attempt(
            "iceberg", "ingestion", "submit", "-", "--every", "1s", *flags, stdin=spec
        )

    def catch_up(self, table):
        def is_done():
            status = self.status()
            if status["files_queued"]:
                self.complete(self.lease())
            return not status["files_queued"] and status["snapshot_id"] == table.metadata.current_snapshot_id

        servers.eventually(is_done)

    def stop_note(self):
        return servers.eventually(lambda: (status := self.status())["state"] == "stopped" and status["note"])


@pytest.fixture
def table(catalog, namespace):
    table = catalog.create_table((namespace, "t"), EVENTS)
    table.append(events(1, 2))
    return table


@pytest.fixture
def worker(cluster, namespace, table):
    worker = Worker(cluster, namespace)
    servers.succeeded(worker.submit(table))
    return worker


def compact(table):
    path, rows = f"{table.location()}/data/compacted.parquet", table.scan().to_arrow()
    parquet.write_table(rows, path.removeprefix("file://"))
    commit_snapshot(
        table, Operation.REPLACE, lambda id: [write_manifest(table, id, [data_file(path, len(rows))])]
    )


def test_each_file_is_ingested_once_through_failures(cluster, table, worker):
    worker.catch_up(table)
    table.append(events(3))
    held = worker.lease()
    table.append(events(4))
    compact(table)
    table.append(events(5))
    os.kill(cluster.roles()[0]["pid"], signal.SIGKILL)
    worker.complete(held)
    cluster.await_all()

    worker.call("FailIngestion", token=worker.lease().token, cause="the disk is full")
    assert "the disk is full" in worker.status()["note"]
    cluster.run("iceberg", "ingestion", "resume", worker.datasource)
    lapsed = worker.lease(seconds=1)
    servers.eventually(lambda: worker.status()["state"] == "failing")
    cluster.run("iceberg", "ingestion", "resume", worker.datasource)
    taken_over = worker.lease()
    with pytest.raises(grpc.RpcError) as refused:
        worker.complete(lapsed)
    assert refused.value.code() == grpc.StatusCode.FAILED_PRECONDITION
    worker.complete(taken_over)
    worker.catch_up(table)
    assert worker.ids() == [1, 2, 3, 4, 5] and worker.status()["files_ingested"] == 4


def test_a_delete_stops_it_until_it_is_skipped(table, worker):
    worker.catch_up(table)
    table.append(events(3))
    table.delete("id = 1")
    deleted = table.metadata.current_snapshot_id
    table.append(events(4))
    worker.complete(worker.lease())
    assert f"--from {deleted}" in worker.stop_note() and worker.ids() == [1, 2, 3]
    servers.succeeded(worker.submit(table, "--from", deleted))
    worker.catch_up(table)
    assert worker.ids() == [1, 2, 3, 4]


@pytest.mark.parametrize("change", ["rollback", "expiry", "new table"])
def test_a_gap_in_history_stops_it(cluster, catalog, table, worker, change):
    first = table.metadata.current_snapshot_id
    table.append(events(3))
    worker.catch_up(table)
    cluster.run("iceberg", "ingestion", "suspend", worker.datasource)
    if change == "rollback":
        table.manage_snapshots().rollback_to_snapshot(first).commit()
    elif change == "expiry":
        table.append(events(4))
        unseen = table.metadata.current_snapshot_id
        table.append(events(5))
        table.maintenance.expire_snapshots().by_id(unseen).commit()
    else:
        catalog.drop_table(table.name())
        catalog.create_table(table.name(), EVENTS).append(events(9))
    cluster.run("iceberg", "ingestion", "resume", worker.datasource)
    assert "--from start" in worker.stop_note() and worker.ids() == [1, 2, 3]


def test_rows_are_never_ingested_twice_by_default(cluster, table, worker):
    worker.catch_up(table)
    servers.assert_refused(
        worker.submit(table, icebergFilter={"type": "range", "filterColumn": "id", "lower": 2}),
        "another filter",
    )
    cluster.run("iceberg", "ingestion", "terminate", worker.datasource)
    servers.assert_refused(worker.submit(table), "has segments already")


def test_a_slip_changes_nothing_and_a_repeat_queues_nothing_twice(table, worker):
    worker.catch_up(table)
    first = table.metadata.current_snapshot_id
    servers.assert_refused(worker.submit(table, "--from", 123), "in the table's history")
    servers.assert_refused(worker.submit(table, tableName="typo"), "does not exist")
    table.append(events(3))
    for _ in range(2):
        servers.succeeded(worker.submit(table, "--from", first))
        servers.eventually(lambda: worker.status()["files_queued"])
    worker.catch_up(table)
    table.append(events(4))
    servers.succeeded(worker.submit(table, "--from", "current"))
    table.append(events(5))
    worker.catch_up(table)
    assert worker.ids() == [1, 2, 3, 5]


def test_queued_files_get_a_corrected_task_and_a_running_one_is_waited_for(cluster, table, worker):
    servers.eventually(lambda: worker.status()["files_queued"])
    servers.succeeded(worker.submit(table, warehouseSource={"type": "local", "corrected": True}))
    assert json.loads(worker.lease().read.input_source)["corrected"]
    cluster.refuses("is running", "iceberg", "ingestion", "terminate", worker.datasource)
