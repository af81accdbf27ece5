"""Full and damaged disks, transactions that are in the way, logs, metrics and alerts."""

import json
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from fleet import fleet
from recovery.support import publish, segment, sql
from servers import CACHE, ROOT, eventually
from sql.outcomes import connect

from .support import metrics, metrics_page

NO_ROOM = ["--disk-reserve-mib", 2**32 - 1]
PROMTOOL = shutil.which("promtool") or shutil.which(CACHE / "prometheus/usr/bin/promtool")


def test_writes_are_refused_once_a_majority_lacks_room_and_clean_up_goes_on():
    with fleet() as cluster:
        a, b, c, *_ = cluster.hosts
        publish(cluster, segment(1), segment(2))
        c.stop()
        c.start(*NO_ROOM)
        eventually(lambda: "MiB free" in cluster.run("cluster", "status"))
        eventually(lambda: metrics(c)["disk_low"])
        sql(c.url(), "CREATE TABLE t AS SELECT 1 AS n")

        b.stop()
        b.start(*NO_ROOM)
        eventually(lambda: metrics(a)["disk_full"])
        disguised = "DELETE FROM t; INSERT INTO t SELECT generate_series(1, 100)"
        for statement in "INSERT INTO t VALUES (2)", disguised, "CREATE INDEX ON t (n)":
            with pytest.raises(psycopg.errors.DiskFull):
                sql(cluster, statement)
        cluster.refuses("nearly full", "segment", "publish", "-", stdin=json.dumps([segment(3)]))
        assert sql(cluster, "UPDATE druid_segments SET used = false") == 2
        cluster.run("segment", "delete", "--datasource", "orders", "--interval", "2020/2021")
        assert sql(cluster, "SELECT count(*) FROM druid_segments") == [(0,)]
        sql(cluster, "DROP TABLE t")

        b.stop()
        b.start()
        eventually(lambda: not metrics(a)["disk_full"])
        publish(cluster, segment(3))


def test_damage_that_no_client_reads_is_found():
    with fleet(flags=["--snapshot-entries", 1]) as cluster:
        a, _, c, *_ = cluster.hosts
        sql(
            cluster, "CREATE TABLE t AS SELECT md5(n::text)::bytea AS payload FROM generate_series(1, 3000) n"
        )
        goal = cluster.json("cluster", "status")["revision"]
        eventually(lambda: cluster.json("cluster", "status")["nodes"][2]["snapshot_revision"] >= goal)
        c.stop()
        c.start("--scrub-interval", "1s")
        eventually(lambda: "is sound" in c.log.read_text())
        c.stop()
        largest = max((c.directory / "state").rglob("*.sst"), key=lambda it: it.stat().st_size)
        contents = bytearray(largest.read_bytes())
        contents[len(contents) // 2] ^= 1
        largest.write_bytes(contents)
        c.start("--scrub-interval", "1s")
        eventually(lambda: not c.runs())
        assert re.search(f"{largest.name}.*cluster replace", c.log.read_text())
        c.start()
        eventually(lambda: "stays down" in c.log.read_text())
        assert sql(a.url(), "SELECT count(DISTINCT payload) FROM t") == [(3000,)]


def test_a_transaction_that_is_in_the_way_is_shown_ended_and_logged():
    with fleet(flags=["--log-format", "json", "--slow-transaction", "1ms"]) as cluster:
        a, b, *_ = cluster.hosts
        sql(cluster, "CREATE TABLE t AS SELECT 1 AS n")
        with closing(connect(a.url())) as holder, ThreadPoolExecutor() as pool:
            holder.execute("BEGIN; UPDATE t SET n = 2")
            waiters = [pool.submit(sql, b.url(), "BEGIN; UPDATE t SET n = n + 10; COMMIT") for _ in range(2)]

            def blocker():
                holder.execute("SELECT 1")
                return next((it for it in cluster.json("transaction", "list") if it["blocks"] == 2), None)

            found = eventually(blocker)
            assert (found["node"], found["user"], found["interface"], found["waits"]) == (
                1,
                "druid",
                "sql",
                False,
            )
            cluster.run(
                "transaction",
                "end",
                next(it["id"] for it in cluster.json("transaction", "list") if it["waits"]),
            )
            eventually(lambda: any(waiter.done() for waiter in waiters))
            cluster.run("transaction", "end", found["id"])
            errors = {type(waiter.exception()) for waiter in waiters}
            assert errors == {psycopg.errors.AdminShutdown, type(None)}
            with pytest.raises(psycopg.OperationalError):
                holder.execute("COMMIT")
        assert sql(cluster, "SELECT n FROM t") == [(11,)]
        cluster.refuses("does not exist", "transaction", "end", found["id"])
        lines = [json.loads(line) for line in a.log.read_text().splitlines()]
        assert any(it.get("user") == "druid" and '"t"' in it["tables"] for it in lines)


def test_alerts_and_the_dashboard_use_only_metrics_that_exist():
    with fleet(1) as cluster:
        sql(cluster, 'CREATE TABLE "a""\\\nb" AS SELECT 1 AS n')
        page = metrics_page(cluster.hosts[0])
    assert r'table="a\"\\\nb"} 1' in page
    for name in "alerts.yml", "dashboard.json":
        used = set(re.findall(r"dolmen_\w+", (ROOT / "deploy" / name).read_text()))
        assert used and used <= set(re.findall(r"^dolmen_\w+", page, re.MULTILINE))
    if PROMTOOL:
        subprocess.run([PROMTOOL, "check", "metrics"], input=page, text=True, check=True)


@pytest.mark.skipif(not PROMTOOL, reason="there is no promtool")
def test_alerts_fire_when_they_should():
    subprocess.run([PROMTOOL, "test", "rules", ROOT / "tests/operations/alerts.yml"], check=True)
