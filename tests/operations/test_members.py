"""Adding, removing and replacing nodes, and moving the lead."""

from fleet import fleet
from recovery.support import sql
from servers import eventually

from .support import flawless_load


def test_a_cluster_grows_replaces_and_shrinks_with_no_error_on_the_nodes_that_stay():
    with fleet(flags=["--snapshot-entries", 20]) as cluster:
        a, b, c, d, e, f, _ = cluster.hosts
        with flawless_load([a.url(), b.url()]):
            eventually(
                lambda: all(it["purged_revision"] for it in cluster.json("cluster", "status")["nodes"])
            )
            assert cluster.json("cluster", "add", d.start().grpc) == {"id": 4, "voters": 4}
            assert cluster.json("cluster", "add", e.start().grpc) == {"id": 5, "voters": 5}
            c.wipe()
            cluster.refuses("cluster replace 3", "cluster", "add", c.start().grpc)
            assert cluster.json("cluster", "replace", 3, c.grpc, "--yes") == {"id": 6, "voters": 5}
            assert cluster.json("cluster", "replace", 4, f.start().grpc, "--yes") == {"id": 7, "voters": 5}
            cluster.run("cluster", "transfer-leader", 7)
            cluster.run("cluster", "remove", 7, "--yes")
            cluster.run("cluster", "remove", 5, "--yes")
        assert sorted(cluster.members()) == [1, 2, 6]
        cluster.await_identical()
        eventually(lambda: not (f.directory / "identity.json").exists())
        assert cluster.json("cluster", "replace", 6, c.grpc, "--yes") == {"id": 8, "voters": 3}


def test_a_rolling_restart_gives_no_error():
    with fleet() as cluster:
        hosts = cluster.hosts[:3]
        endpoints = [{"grpc": it.grpc} for it in hosts]
        for host in hosts:
            cluster.run("cluster", "transfer-leader", host.id())
            with flawless_load([it.url() for it in hosts if it is not host]):
                host.process.terminate()
                cluster.run("config", "set", f"key-{host.number}", "-", stdin="{}", nodes=endpoints)
                assert host.process.wait() == 0
                host.kill()
                assert (
                    len(cluster.json("config", "list", nodes=[{"grpc": host.start().grpc}]))
                    == host.number + 1
                )


def test_a_step_that_would_lose_the_majority_is_refused():
    with fleet() as cluster:
        a, b, c, d, *_ = cluster.hosts
        c.kill()
        cluster.refuses("no majority", "cluster", "remove", 2, "--yes")
        cluster.refuses("does not answer", "cluster", "transfer-leader", 3)
        cluster.refuses("not a member", "cluster", "remove", 9, "--yes")
        cluster.refuses("pass --yes", "cluster", "remove", 3)
        cluster.run("cluster", "remove", 3, "--dry-run")
        assert sorted(cluster.members()) == [1, 2, 3]

        cluster.run("cluster", "remove", 3, "--yes")
        cluster.run("cluster", "remove", 2, "--yes")
        cluster.refuses("last voter", "cluster", "remove", 1, "--yes")
        cluster.found([d.start()])
        cluster.refuses("another cluster", "cluster", "add", d.grpc)

        c.start()
        eventually(lambda: "has been removed" in c.log.read_text())
        assert [cluster.json("cluster", "add", it.grpc)["id"] for it in (c, b)] == [4, 5]
        d.kill()
        a.kill()
        assert sql(c.url(), "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'") == [(0,)]


def test_a_learner_serves_clients_and_never_counts():
    with fleet(1) as cluster:
        a, b, *_ = cluster.hosts
        cluster.run("cluster", "add", b.start().grpc, "--learner")
        assert cluster.members() == {1: "leader", 2: "learner"}
        cluster.refuses("is a learner", "cluster", "transfer-leader", 2)
        sql(b.url(), "CREATE TABLE t AS SELECT 1 AS n")
        b.kill()
        sql(a.url(), "UPDATE t SET n = 2")
        assert sql(b.start().url(), "SELECT n FROM t") == [(2,)]
        assert cluster.json("cluster", "add", b.grpc) == {"id": 2, "voters": 2}
        assert cluster.json("cluster", "transfer-leader") == {"leader": 2}


def test_a_node_that_peers_cannot_reach_gets_no_vote():
    with fleet(1) as cluster:
        _, b, c, *_ = cluster.hosts
        cluster.refuses("is a learner so far", "cluster", "add", b.start("--advertise", c.peer).grpc)
        assert [it["is_voter"] for it in cluster.json("cluster", "status")["nodes"]] == [True, False]
        cluster.run("cluster", "remove", 2, "--yes")


def test_the_lead_returns_to_the_preferred_zone():
    with fleet(0) as cluster:
        hosts = [host.start("--zone", zone) for host, zone in zip(cluster.hosts, "abc", strict=False)]
        cluster.found(hosts)
        cluster.refuses("no voter", "cluster", "prefer-zone", "d")
        cluster.run("cluster", "transfer-leader", 1)
        with flawless_load([hosts[0].url(), hosts[1].url()]):
            cluster.run("cluster", "prefer-zone", "c")
            eventually(lambda: cluster.leader() is hosts[2])
            hosts[2].stop()
            assert cluster.leader() is not hosts[2]
            hosts[2].start("--zone", "c")
            eventually(lambda: cluster.leader() is hosts[2])
