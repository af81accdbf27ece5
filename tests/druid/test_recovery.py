"""Real Druid through a mistaken DELETE, and through the loss of every node."""

import time

import pytest

import servers
from recovery import outside
from recovery.support import load, loaded_ids, revision, sql

from .operations import Operations
from .scenario import Scenario
from .services import COORDINATOR
from .test_services import defaults, druid_on


@pytest.mark.parametrize("version", ["37.0.0", "28.0.0"])
def test_deleted_segments_are_served_again_after_an_undo(version, tmp_path):
    with (
        servers.dolmen() as cluster,
        druid_on(cluster, version, defaults(cluster, version, cluster.nodes()), tmp_path) as druid,
    ):
        operations = Operations(druid)
        Scenario.dynamic_config(operations)
        operations.create("events", 2, 2)
        start = revision(cluster) + 1
        assert sql(cluster, "DELETE FROM druid_segments") == 4
        druid.until("unloading", lambda: operations.get(f"{COORDINATOR}/datasources"), [])
        operations.create("later", 1, 1)
        cluster.run("undo", "--since", start, "--yes")
        operations.settle("events", 4)
        operations.settle("later", 1)
    assert not druid.sql_errors()


def test_druid_starts_on_a_restore_from_s3(tmp_path):
    version = "37.0.0"
    with outside.seaweedfs() as s3:
        url = outside.s3_url(s3, "druid")
        with (
            servers.dolmen(**outside.S3_CREDENTIALS) as cluster,
            druid_on(cluster, version, defaults(cluster, version, cluster.nodes()), tmp_path) as druid,
        ):
            cluster.run("backup", "start", url, "--wait")
            with load(cluster) as acknowledged:
                before = Operations(druid)
                Scenario.dynamic_config(before)
                before.create("events", 2, 2)
                time.sleep(2)
                destroyed = time.time()
                cluster.destroy()
            before.files.shutdown()
            before.files.server_close()
        # These have the errors of a Druid whose database was destroyed.
        for log in tmp_path.glob("*.log"):
            log.rename(log.with_suffix(".before"))
        with servers.dolmen(flags=["--restore", url], **outside.S3_CREDENTIALS) as new:
            lost = [acknowledged[id] for id in acknowledged.keys() - loaded_ids(new)]
            window = destroyed - min(lost, default=destroyed)
            print(f"Lost {len(lost)} of {len(acknowledged)} commits, all of the last {window:.2f} s.")
            assert window < 2
            with druid_on(new, version, defaults(new, version, new.nodes()), tmp_path) as druid:
                after = Operations(druid)
                after.rows = before.rows
                after.settle("events", 4)
                after.create("later", 1, 1)
