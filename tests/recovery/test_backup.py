"""Backup and restore, with real processes and a real S3 server."""

import itertools
import os
import queue
import shutil
import signal
import subprocess
import threading
import time
import urllib.request
from contextlib import suppress
from datetime import UTC, datetime

import servers
from servers import ROOT, assert_refused, command, eventually, succeeded

from .outside import S3_CREDENTIALS, Relay, s3_url
from .support import SAMPLE, await_backup, backup, contents, load, loaded_ids, revision, sql


def restored(source, *flags):
    return servers.dolmen(flags=["--restore", source, *flags], **S3_CREDENTIALS)


def metrics(cluster):
    headers = {"Authorization": f"Bearer {cluster.description()['token']}"}
    request = urllib.request.Request(cluster.nodes()[0]["http"] + "/metrics", headers=headers)
    lines = (
        urllib.request.build_opener(urllib.request.ProxyHandler({}))
        .open(request)
        .read()
        .decode()
        .splitlines()
    )
    values = dict(line.split() for line in lines if not line.startswith("#"))
    return [float(values[f"dolmen_backup_{name}"]) for name in ("configured", "healthy")]


def files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_all_nodes_are_destroyed_under_load(cluster, s3):
    url = s3_url(s3, "destroyed")
    with load(cluster) as acknowledged:
        cluster.run("backup", "start", url, "--wait")
        os.kill(cluster.roles()[0]["pid"], signal.SIGKILL)
        eventually(lambda: len(acknowledged) > 300)
        promised = set(acknowledged)
        await_backup(cluster)
        cluster.destroy()
    assert_refused(command("dev", "--dir", cluster.directory), "every node")
    with restored(url) as new:
        assert loaded_ids(new) >= promised


def test_a_restored_cluster_is_a_new_one_that_leaves_the_world_alone(cluster, tmp_path):
    cluster.run("import", SAMPLE)
    cluster.run("compaction", "submit", ROOT / "samples/cascade.json")
    assert (backup(cluster)["state"], metrics(cluster)) == ("none", [0, 0])
    cluster.run("backup", "start", tmp_path.as_uri(), "--wait")
    eventually(lambda: metrics(cluster) == [1, 1])
    good, good_revision, good_time = contents(cluster), revision(cluster), datetime.now(UTC).isoformat()
    time.sleep(0.01)
    sql(cluster, "DROP TABLE druid_segments")
    cluster.run("compaction", "terminate", "events")
    await_backup(cluster)
    old = cluster.json("cluster", "status")["cluster_id"], cluster.description()["token"]
    cluster.process.terminate()
    cluster.process.wait()
    archive = files(tmp_path)

    for point in good_revision, good_time:
        with restored(tmp_path.as_uri(), "--to", point) as new:
            assert contents(new) == good
            assert new.json("cluster", "status")["cluster_id"] != old[0]
            new.refuses("the token is not valid", "table", "list", "--token", old[1])
            assert (backup(new)["state"], metrics(new)) == ("suspended", [0, 0])
            assert new.json("compaction", "jobs")["jobs"] == []
            eventually(lambda: "suspended" in new.run("compaction", "list"))
            new.refuses("holds the backup of another cluster", "backup", "start", tmp_path.as_uri())
            new.refuses("holds the backup of another cluster", "backup", "create", tmp_path.as_uri())
            new.run("audit", "list")
    with restored(tmp_path) as new:
        new.run("undo", "--since", good_revision + 1, "--yes")
        assert len(contents(new)["druid_segments"]) == len(good["druid_segments"])
        eventually(lambda: "suspended" in new.run("compaction", "list"))
    assert files(tmp_path) == archive
    assert_refused(
        command("dev", "--dir", cluster.directory, "--restore", tmp_path), "already holds a cluster"
    )


def test_an_encrypted_archive_needs_its_key(tmp_path):
    key, other, archive = tmp_path / "key", tmp_path / "other", tmp_path / "archive"
    key.write_bytes(b"\xef\xbb\xbf" + b"k" * 32 + b"\r\n")
    other.write_text("o" * 32)
    with servers.dolmen(flags=["--backup-key-file", key]) as cluster:
        cluster.run("backup", "start", archive, "--wait", "--verify-every", "1s")
        sql(cluster, "CREATE TABLE secrets AS SELECT 'Zq7-a-password-9xW' AS secret")
        await_backup(cluster)
        eventually(lambda: backup(cluster)["last_verified"])
    assert not any(b"a-password" in body or b"rocksdb" in body for body in files(archive).values())
    assert_refused(command("backup", "verify", archive), "pass its key")
    assert_refused(command("backup", "verify", archive, "--backup-key-file", other), "another key")
    key.write_text("k" * 32)
    with restored(archive, "--backup-key-file", key) as new:
        assert sql(new, "SELECT * FROM secrets") == [("Zq7-a-password-9xW",)]


def test_a_restore_into_its_own_archive_is_refused(cluster, tmp_path):
    cluster.run("backup", "create", tmp_path)
    before = sorted(tmp_path.rglob("*"))
    assert_refused(command("restore", tmp_path.as_uri(), "--data-dir", tmp_path / "a/b"), "is inside")
    assert_refused(command("dev", "--restore", tmp_path, "--dir", tmp_path / "new"), "is inside")
    assert sorted(tmp_path.rglob("*")) == before


def test_a_damaged_archive_is_never_half_served(cluster, tmp_path):
    cluster.run("import", SAMPLE)
    cluster.run("backup", "create", tmp_path / "archive")
    piece = max((tmp_path / "archive/pieces").iterdir(), key=lambda it: it.stat().st_size)
    piece.write_bytes(piece.read_bytes()[:-1])
    dev = ["dev", "--dir", tmp_path / "new"]
    assert_refused(command(*dev, "--restore", tmp_path / "archive"), f"pieces/{piece.name} is damaged")
    assert_refused(command(*dev), "did not finish")
    cluster.run("backup", "create", tmp_path / "archive", "--full")
    cluster.run("backup", "verify", tmp_path / "archive")


def test_a_damaged_marker_is_mended_from_its_spare(cluster, tmp_path):
    archive = tmp_path / "archive"
    cluster.run("backup", "create", archive)
    markers = [archive / "dolmen-backup", archive / "dolmen-backup.spare"]
    for damaged, other in markers, markers[::-1]:
        damaged.write_bytes(damaged.read_bytes().replace(b"cluster ", b"cluster 0"))
        cluster.refuses(f"{damaged.name} is damaged", "backup", "verify", archive)
        damaged.unlink()
        cluster.refuses(f"if {other.name} is sound, copy it to {damaged.name}", "backup", "verify", archive)
        damaged.write_bytes(other.read_bytes())
        cluster.run("backup", "verify", archive)


def test_writes_go_on_through_an_outage_which_leaves_a_recorded_gap(s3):
    with Relay(s3) as relay, servers.dolmen(DOLMEN_SNAPSHOT_ENTRIES="50", **S3_CREDENTIALS) as cluster:
        url = s3_url(relay.port, "outage")
        cluster.run("backup", "start", url, "--wait")
        relay.is_down = True
        with load(cluster) as acknowledged:
            eventually(lambda: backup(cluster)["state"] == "failing")
            assert metrics(cluster) == [1, 0]
            lost = revision(cluster)
            eventually(
                lambda: all(it["purged_revision"] > lost for it in cluster.json("cluster", "status")["nodes"])
            )
        relay.is_down = False
        await_backup(cluster)
        assert [it["after_gap"] for it in cluster.json("backup", "list", **S3_CREDENTIALS)] == [False, True]
        cluster.run("backup", "verify", **S3_CREDENTIALS)
        into_gap = ["restore", url, "--data-dir", cluster.directory / "seed", "--to", lost]
        assert_refused(command(*into_gap, **S3_CREDENTIALS), "after an outage")
        with restored(url) as new:
            assert loaded_ids(new) == set(acknowledged)


def kill_at(relay, step, victims):
    """Has the relay kill processes at a step from now, and returns an event that is then set."""
    steps, killed = itertools.count(1), threading.Event()

    def on_step(_):
        if next(steps) == step:
            for pid in victims():
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            killed.set()

    relay.on_step = on_step
    return killed


def test_the_leader_is_killed_at_each_step_of_a_backup(s3):
    stride = int(os.environ.get("KILL_STRIDE", "5"))
    with Relay(s3) as relay, servers.dolmen(DOLMEN_HEARTBEAT="30ms", **S3_CREDENTIALS) as cluster:
        with load(cluster) as acknowledged:
            # These steps cover the claim, the first base, expiry and some runs of the log.
            for step in range(1, 80, stride):
                url, leader = s3_url(relay.port, f"killed-{step}"), cluster.roles()[0]
                killed = kill_at(relay, step, lambda leader=leader: [leader["pid"]])
                cluster.run("backup", "start", url, "--wait")
                assert killed.wait(60)
                await_backup(cluster)
                cluster.run("backup", "verify", url, **S3_CREDENTIALS)
                assert len(cluster.json("backup", "list", url, **S3_CREDENTIALS)) == 1
                eventually(lambda leader=leader: leader not in cluster.nodes())
                cluster.await_all()
        await_backup(cluster)
        with restored(url) as new:
            assert loaded_ids(new) >= set(acknowledged)


def test_a_restore_is_killed_at_each_step(cluster, s3, tmp_path):
    cluster.run("backup", "start", s3_url(s3, "resumed"), "--wait")
    cluster.run("import", SAMPLE)
    await_backup(cluster)
    with Relay(s3) as relay, servers.ports() as base:
        line = [servers.DOLMEN, "dev", "--dir", tmp_path, "--base-port", str(base)]
        line += ["--restore", s3_url(relay.port, "resumed")]

        def start():
            return subprocess.Popen(line, env=servers.OFFLINE | S3_CREDENTIALS, stdout=subprocess.DEVNULL)

        def is_made():
            return '"made"' in (tmp_path / "dev.json").read_text()

        # First at each request and answer. Then ever later after the last, while the nodes form a cluster.
        for step in itertools.count(1):
            started = queue.Queue()
            killed = kill_at(relay, step, lambda started=started: [started.get().pid])
            started.put(dev := start())
            eventually(lambda killed=killed: killed.is_set() or (tmp_path / "node-2.log").exists())
            dev.kill()
            dev.wait()
            if not killed.is_set():
                break
            assert_refused(command("dev", "--dir", tmp_path), "did not finish")
        relay.on_step = lambda _: None
        for delay in itertools.count(0, 0.15):
            if is_made():
                break
            with start() as dev:
                time.sleep(delay)
                assert dev.poll() is None
                dev.kill()
        (tmp_path / "cluster.json").unlink(missing_ok=True)
        with subprocess.Popen(line[:-2], env=servers.OFFLINE, stdout=subprocess.DEVNULL) as dev:
            try:
                new = servers.Cluster(tmp_path, dev)
                eventually(
                    lambda: (
                        (tmp_path / "cluster.json").exists() and new.attempt("table", "list").returncode == 0
                    )
                )
                assert contents(new) == contents(cluster)
            finally:
                dev.terminate()


def test_a_survivors_directory_is_restored(cluster):
    cluster.run("import", SAMPLE)
    cluster.await_all()
    expected, survivor = contents(cluster), cluster.directory / "node-2"
    assert_refused(command("restore", survivor, "--data-dir", cluster.directory / "seed"), "in use")
    cluster.process.terminate()
    cluster.process.wait()
    succeeded(command("restore", survivor, "--data-dir", cluster.directory / "seed"))
    with restored(survivor, "--nodes", "1") as new:
        # A node with peers would by now have given them up.
        time.sleep(3.5)
        assert (sql(new, "SELECT 1"), contents(new)) == ([(1,)], expected)


def test_a_survivor_that_has_lost_its_state_is_refused(tmp_path):
    with servers.dolmen(flags=["--nodes", "1"], DOLMEN_SNAPSHOT_ENTRIES="20") as cluster:
        with load(cluster):
            eventually(lambda: cluster.json("cluster", "status")["nodes"][0]["purged_revision"])
        cluster.process.terminate()
        cluster.process.wait()
        shutil.rmtree(cluster.directory / "node-1/state")
        assert_refused(command("restore", cluster.directory / "node-1", "--data-dir", tmp_path), "is damaged")


def test_dev_never_deletes_what_it_did_not_make(tmp_path):
    (tmp_path / "node-7").mkdir()
    for _ in range(2):
        assert_refused(command("dev", "--dir", tmp_path, "--restore", "nowhere"), "did not make it")
    assert [it.name for it in tmp_path.iterdir()] == ["node-7"]


def test_a_base_under_another_name_of_the_archive_leaves_no_gap(cluster, tmp_path):
    cluster.run("backup", "start", tmp_path.as_uri(), "--wait")
    with load(cluster):
        await_backup(cluster)
        for _ in range(5):
            cluster.run("backup", "create", tmp_path.as_uri() + "/")
    await_backup(cluster)
    assert len(cluster.json("backup", "list")) == 1
