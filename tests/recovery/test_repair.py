"""The doctor, pruning and relocation."""

import json

from .support import SAMPLE, contents, publish, segment, sql

OLD = "2020-01-01T00:00:00.000Z"
MOVED_ON = ("druid_audit", "used_status_last_updated")


def findings(cluster):
    return json.loads(cluster.attempt("doctor", "-o", "json").stdout)["counts"]


def add_task(cluster, id, source="orders", is_active=True):
    cluster.run("task", "insert", "-", stdin=json.dumps({"id": id, "type": "noop", "dataSource": source}))
    sql(cluster, "UPDATE druid_tasks SET created_date = %s, active = %s WHERE id = %s", OLD, is_active, id)
    sql(cluster, "INSERT INTO druid_tasklocks (task_id, lock_payload) VALUES (%s, '{}')", id)


def test_what_druid_wrote_has_no_problem(cluster):
    cluster.run("import", SAMPLE)
    assert cluster.json("doctor")["problems"] == 0


def test_a_slip_in_a_name_or_a_date_is_refused(cluster):
    add_task(cluster, "task")
    cluster.run("doctor", "--datasource", "orders")
    cluster.refuses("datasource ordrs", "doctor", "--datasource", "ordrs")
    cluster.refuses("in the future", "prune", "audit", "--older-than", "2999-01-01", "--yes")


def test_each_fault_is_found_and_the_safe_fixes_can_be_undone(cluster):
    half = {"type": "numbered", "partitionNum": 0, "partitions": 2}
    publish(cluster, segment(1), segment(2), segment(3, shardSpec=half), segment(5))
    overlapping = segment(5, interval="2020-01-05T12:00:00.000Z/2020-01-06T12:00:00.000Z")
    (start, end), version = overlapping["interval"].split("/"), overlapping["version"]
    row = f"orders_{start}_{end}_{version}", OLD, start, end, version, json.dumps(overlapping).encode(), OLD
    sql(cluster, "INSERT INTO druid_segments VALUES (%s, 'orders', %s, %s, %s, true, %s, true, %s, %s)", *row)
    publish(cluster, *(segment(1, "many", partition) for partition in range(1001)))
    for source in "orders", "gone":
        cluster.run("offsets", "reset", source, "-", stdin='{"type": "object", "object": 1}')
    add_task(cluster, "alive")
    add_task(cluster, "dead", is_active=False)
    for statement in [
        "UPDATE druid_segments SET payload = '{' WHERE id LIKE 'orders_2020-01-01%'",
        "UPDATE druid_segments SET id = 'other' WHERE id LIKE 'orders_2020-01-02%'",
        "UPDATE druid_datasource SET commit_metadata_sha1 = 'wrong' WHERE datasource = 'orders'",
        "INSERT INTO druid_supervisors VALUES (50, 'orders', '2020-01-01T00:00:00.000Z', '{}')",
    ]:
        sql(cluster, statement)
    manual = dict.fromkeys(["id-mismatch", "incomplete-set", "conflicting-set", "runaway", "leftover"], 1)
    assert findings(cluster) == manual | dict.fromkeys(
        ["unparsable", "offsets-hash", "dead-lock", "lagging-serial"], 1
    )
    before = contents(cluster, MOVED_ON)
    cluster.refuses("pass --yes", "doctor", "--fix")
    assert contents(cluster, MOVED_ON) == before

    fixed = json.loads(cluster.attempt("doctor", "--fix", "--yes", "-o", "json").stdout)
    # The one leftover is now the segment that cannot be parsed, and is no longer used.
    assert (fixed["problems"], findings(cluster)) == (3, manual)
    assert sql(cluster, "SELECT task_id FROM druid_tasklocks") == [("alive",)]
    cluster.run("undo", fixed["revision"], "--yes")
    assert contents(cluster, MOVED_ON) == before


def test_pruning_spares_what_is_live(cluster):
    add_task(cluster, "alive")
    add_task(cluster, "dead", "idle", is_active=False)
    for source in "orders", "idle":
        cluster.run("pending", "allocate", source, segment(1)["interval"], "--sequence", source)
    for id in "kept", "kept", "kept", "single":
        sql(
            cluster,
            "INSERT INTO druid_supervisors (spec_id, created_date, payload) VALUES (%s, %s, '{}')",
            id,
            OLD,
        )
    sql(cluster, "UPDATE druid_pendingsegments SET created_date = '2020-06-01T00:00:00.000Z'")
    sql(cluster, "UPDATE druid_audit SET created_date = %s WHERE id = 1", OLD)
    before, revisions = contents(cluster, MOVED_ON), []
    for kind, deleted, query, left in [
        ("tasks", {"druid_tasks": 1, "druid_tasklocks": 1}, "id FROM druid_tasks", ["alive"]),
        ("pending", {"druid_pendingsegments": 1}, "datasource FROM druid_pendingsegments", ["orders"]),
        ("supervisors", {"druid_supervisors": 2}, "id FROM druid_supervisors", [3, 4]),
        ("audit", {"druid_audit": 1}, "min(id) FROM druid_audit", [2]),
    ]:
        assert cluster.json("prune", kind, "--older-than", "30d", "--dry-run")["deleted"] == deleted
        pruned = cluster.json("prune", kind, "--older-than", "30d", "--yes")
        assert (pruned["deleted"], [it for (it,) in sql(cluster, f"SELECT {query} ORDER BY 1")]) == (
            deleted,
            left,
        )
        revisions.append(pruned["revision"])
    for revision in revisions:
        cluster.run("undo", revision, "--yes")
    assert contents(cluster, MOVED_ON) == before
    assert sql(cluster, "SELECT min(id) FROM druid_audit") == [(1,)]


def test_relocation_rewrites_whole_directories_only(cluster):
    publish(cluster, segment(1))
    publish(cluster, segment(1, "orders2"))
    before = contents(cluster, MOVED_ON)
    move = ["segment", "relocate", "--from", "/deep/orders", "--to", "s3://lake/druid/"]
    assert "file:///deep/orders/1/index.zip -> s3://lake/druid/1/index.zip" in cluster.run(*move, "--dry-run")
    assert contents(cluster, MOVED_ON) == before
    moved = cluster.json(*move, "--yes")
    specs = [
        json.loads(it)["loadSpec"]
        for (it,) in sql(cluster, "SELECT payload FROM druid_segments ORDER BY datasource")
    ]
    assert specs[0].items() >= {"type": "s3_zip", "bucket": "lake", "key": "druid/1/index.zip"}.items()
    assert specs[1] == segment(1, "orders2")["loadSpec"]
    cluster.run("undo", moved["revision"], "--yes")
    assert contents(cluster, MOVED_ON) == before
