"""The manual's commands, run as they are written."""

import gzip

import servers
from recovery.support import SAMPLE
from recovery.test_migration import psql

from .production import deployed
from .reader import blocks, getting_started


def test_getting_started_and_the_pages_that_need_only_a_cluster(tmp_path):
    with getting_started(tmp_path, servers.ROOT / "samples") as reader:
        assert "Published 1" in reader.follow("clients.md", "Druid's operations")
        assert "Changed" in reader.follow("repair.md", "Pruning", **{"30d": "1s"})
        assert "prometheus" in reader.follow("deploying.md", "Users")


def test_moving_in_a_cascade_a_backup_and_three_disasters(tmp_path):
    with servers.postgres() as source, deployed(tmp_path) as operator:
        psql(source, gzip.decompress(SAMPLE.read_bytes()))
        assert "verify-full" in operator.move_in(source, 37).values()
        with servers.ports() as nowhere:
            operator.set_up_cascade(f"http://127.0.0.1:{nowhere}")
            assert len(operator.json("compaction jobs")["jobs"]) == 1
            segments = operator.json("segment list --no-payloads")

            mistake = operator.json("segment mark-unused --datasource orders --all")["revision"]
            operator.type(blocks("recovering.md", "A mistaken statement")[0], **{"1234": mistake})
            operator.replace_a_node()
            operator.restore_after_losing_all()
            assert [it["id"] for it in operator.json("segment list")] == [it["id"] for it in segments]
            assert len(operator.json("compaction jobs")["jobs"]) == 1
            operator.type(blocks("compaction.md", "Tutorial")[-1])
            assert operator.json("compaction list") == []
