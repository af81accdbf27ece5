"""History and undo."""

import json
import random
import time
from datetime import UTC, datetime

import pytest

from .support import SAMPLE, contents, publish, revision, segment, sql

# An undo is audited, and has Druid notice it.
MOVED_ON = ("druid_audit", "used_status_last_updated")


def used(cluster):
    return sorted(it["id"][:17] for it in cluster.json("segment", "list"))


def counts(response, table="druid_segments"):
    [found] = [it for it in response["tables"] if it["table"] == table]
    return {name: count for name, count in found.items() if count and name != "table"}


@pytest.mark.parametrize(
    "mistake",
    [
        "DELETE FROM druid_segments",
        "UPDATE druid_segments SET used = NOT used",
        "TRUNCATE druid_segments, druid_config",
        "DROP TABLE druid_segments, druid_supervisors, druid_tasks",
    ],
)
def test_a_mistake_is_undone_and_so_is_the_undo(cluster, mistake):
    cluster.run("import", SAMPLE)
    before, indexes = contents(cluster, MOVED_ON), sql(cluster, "SELECT indexdef FROM pg_indexes ORDER BY 1")
    stamps = dict(sql(cluster, "SELECT id, used_status_last_updated FROM druid_segments"))
    start = datetime.now(UTC).isoformat()
    time.sleep(0.01)
    sql(cluster, mistake)
    broken = contents(cluster, MOVED_ON)

    cluster.refuses("pass --yes", "undo", "--since", start)
    cluster.refuses("nothing was changed", "undo", "--since", start, stdin="no\n")
    assert "This would change" in cluster.run("undo", "--since", start, "--dry-run")
    assert contents(cluster, MOVED_ON) == broken
    undone = cluster.json("undo", "--since", start, stdin="y\n")
    assert contents(cluster, MOVED_ON) == before
    assert sql(cluster, "SELECT indexdef FROM pg_indexes ORDER BY 1") == indexes
    assert all(
        new > stamps[id]
        for id, new in sql(cluster, "SELECT id, used_status_last_updated FROM druid_segments")
    )
    cluster.run("doctor", "--check", "lagging-serial")

    cluster.run("undo", undone["revision"], "--yes")
    emptied = {name: [] for name in before}
    assert contents(cluster, MOVED_ON) == emptied | broken


def test_history_finds_changes(cluster):
    publish(cluster, segment(1), segment(2))
    publish(cluster, segment(1, "clicks"))
    between = revision(cluster) + 1
    sql(cluster, "UPDATE druid_segments SET used = false WHERE datasource = 'orders'")
    sql(cluster, "TRUNCATE druid_segments")

    def found(*flags):
        return [
            (it["user"], it["interface"], [(t["inserted"], t["updated"], t["deleted"]) for t in it["tables"]])
            for it in cluster.json("history", "--table", "druid_segments", *flags)
        ]

    everything = [
        ("druid", "sql", [(0, 0, 3)]),
        ("druid", "sql", [(0, 2, 0)]),
        *(("admin", "grpc", [(count, 0, 0)]) for count in (1, 2)),
    ]
    assert found() == found("--since", "1h") == everything
    assert found("--since", between) == found("--user", "druid") == everything[:2]
    assert found("--until", between - 1) == everything[2:]
    assert found("--until", "1h") == []
    assert [it[2] for it in found("--datasource", "clicks")] == [[(0, 0, 1)], [(1, 0, 0)]]
    [change] = cluster.json("history", "--rows", "--revision", between, "--limit", "1")
    assert (change["before"]["used"], change["after"]["used"]) == (True, False)
    assert "SCRAM" not in cluster.run("history", "--rows", "-o", "json")
    cluster.refuses("table druid_segment does not exist", "history", "--table", "druid_segment")


def test_what_druid_did_meanwhile_stays(cluster):
    def set_offsets(value):
        cluster.run("offsets", "reset", "orders", "-", stdin=json.dumps({"type": "object", "object": value}))

    publish(cluster, segment(1), segment(2))
    publish(cluster, segment(1, "clicks"))
    set_offsets(1)
    start = revision(cluster) + 1
    sql(cluster, "DELETE FROM druid_segments")
    publish(cluster, segment(3))
    set_offsets(2)
    cluster.run("task", "insert", "-", stdin=json.dumps({"id": "t", "type": "noop", "dataSource": "orders"}))
    cluster.run("pending", "allocate", "orders", segment(4)["interval"], "--sequence", "s")
    live = contents(cluster, ("druid_segments", "druid_audit"))

    assert counts(cluster.json("undo", "--since", start, "-d", "orders", "-y")) == {
        "restored": 2,
        "left_alone": 1,
    }
    assert used(cluster) == ["orders_2020-01-01", "orders_2020-01-02", "orders_2020-01-03"]
    assert contents(cluster, ("druid_segments", "druid_audit")) == live

    cluster.run("undo", "--since", start, "--include", "new-segments,offsets", "--yes")
    assert used(cluster) == ["clicks_2020-01-01", "orders_2020-01-01", "orders_2020-01-02"]
    assert cluster.json("offsets", "list")[0]["payload"]["object"] == 1
    assert len(cluster.json("task", "list")) == 1


def test_rows_changed_again_are_overwritten_only_if_asked(cluster):
    sql(
        cluster,
        "CREATE TABLE notes (id int PRIMARY KEY, body text); INSERT INTO notes VALUES (1, 'a'), (2, 'a')",
    )
    sql(cluster, "UPDATE notes SET body = 'mistake'")
    mistake = revision(cluster)
    sql(cluster, "UPDATE notes SET body = 'newer' WHERE id = 2")
    assert cluster.json("undo", mistake, "--yes")["changed_again"] == [
        "row 2 of notes has been changed again"
    ]
    assert sql(cluster, "SELECT body FROM notes ORDER BY id") == [("a",), ("newer",)]
    cluster.run("undo", "--revision", mistake, "--overwrite", "--yes")
    assert sql(cluster, "SELECT body FROM notes ORDER BY id") == [("a",), ("a",)]
    cluster.refuses("not 999", "undo", 999, "--yes")


def test_it_names_killed_segments_and_the_rule_that_would_drop_them_again(cluster):
    publish(cluster, segment(1), segment(2))
    start = revision(cluster) + 1
    cluster.run("rule", "set", "orders", "-", stdin='[{"type": "dropForever"}]')
    sql(cluster, "UPDATE druid_segments SET used = false")
    sql(cluster, "DELETE FROM druid_segments WHERE start LIKE '2020-01-01%%'")
    preview = cluster.json("undo", "--since", start, "--table", "segments", "--dry-run")
    assert [it[:17] for it in preview["killed_segments"]] == ["orders_2020-01-01"]
    assert "rule 1 of orders would drop 2 of the revived segments" in preview["warnings"][0]
    assert cluster.json("undo", "--since", start, "--yes")["warnings"] == []
    assert len(used(cluster)) == 2
    assert "dropForever" not in cluster.run("rule", "list", "-o", "json")


def test_random_changes_are_undone_back_to_any_revision(cluster):
    rng = random.Random(6)
    create = "CREATE TABLE t (id int PRIMARY KEY, name int UNIQUE, payload bytea)"
    sql(cluster, create)
    states = []
    for _ in range(12):
        for _ in range(4):
            states.append((revision(cluster) + 1, contents(cluster)))
            for _ in range(rng.randint(1, 4)):
                id, name, size = rng.randrange(8), rng.randrange(8), rng.choice([1, 2, 3, 4, 1_200_000])
                insert = f"DELETE FROM t WHERE id = {id} OR name = {name}; INSERT INTO t VALUES ({id}, {name}, repeat('x', {size})::bytea)"
                changes = [
                    f"DELETE FROM t WHERE id > {id}",
                    f"UPDATE t SET payload = '{name}' WHERE id < {id}",
                ]
                changes += [
                    f"DELETE FROM t WHERE name = {name} AND id <> {id}; UPDATE t SET name = {name} WHERE id = {id}"
                ]
                changes += [
                    f"{insert}; TRUNCATE t",
                    f"TRUNCATE t; {insert}",
                    f"DROP TABLE t; {create}; {insert}",
                ]
                sql(cluster, rng.choice([insert] * 10 + changes + changes[:3]))
        since, expected = rng.choice(states)
        assert cluster.json("undo", "--since", since, "--yes")["changed_again"] == []
        assert contents(cluster) == expected


def test_rows_that_swapped_unique_values_get_them_back(cluster):
    sql(cluster, "CREATE TABLE t (id int PRIMARY KEY, name int UNIQUE); INSERT INTO t VALUES (1, 1), (2, 2)")
    start, before = revision(cluster) + 1, contents(cluster)
    for id, name in (1, 3), (2, 1), (1, 2):
        sql(cluster, "UPDATE t SET name = %s WHERE id = %s", name, id)
    cluster.run("undo", "--since", start, "--yes")
    assert contents(cluster) == before


def test_a_row_whose_unique_value_has_been_taken_stays_as_it_is(cluster):
    sql(cluster, "CREATE TABLE t (id int PRIMARY KEY, name int UNIQUE); INSERT INTO t VALUES (1, 1), (2, 2)")
    sql(cluster, "UPDATE t SET name = 3 WHERE id = 2; UPDATE t SET name = 2 WHERE id = 1")
    mistake = revision(cluster)
    sql(cluster, "INSERT INTO t VALUES (9, 1)")
    before = contents(cluster)
    assert counts(cluster.json("undo", mistake, "--yes"), "t") == {"changed_again": 2}
    assert contents(cluster) == before


def test_an_import_and_what_followed_a_dropped_table_are_left_alone(cluster):
    cluster.run("import", SAMPLE)
    cluster.run("offsets", "reset", "orders", "-", stdin='{"type": "object", "object": 1}')
    before = contents(cluster, MOVED_ON)
    sql(cluster, "CREATE TABLE scratch AS SELECT 1 AS one")
    sql(cluster, "DROP TABLE druid_segments, druid_datasource, druid_rules, scratch")
    assert "--include imports,offsets" in cluster.run("undo", "--since", "1h", "--yes")
    assert contents(cluster, MOVED_ON) == before


def test_segments_that_were_made_to_look_old_are_safe_from_a_kill_again(cluster):
    publish(cluster, segment(1))
    [(stamp,)] = sql(cluster, "SELECT used_status_last_updated FROM druid_segments")
    sql(cluster, "UPDATE druid_segments SET used_status_last_updated = '1970-01-01T00:00:00.000Z'")
    cluster.run("undo", revision(cluster), "--yes")
    assert sql(cluster, "SELECT used_status_last_updated > %s FROM druid_segments", stamp) == [(True,)]


def test_a_slip_is_not_taken_for_an_empty_history(cluster):
    publish(cluster, segment(1))
    cluster.refuses("is in the future", "undo", "--since", "2999-01-01", "--yes")
    cluster.refuses("an age needs a unit", "history", "--since", "300")
    cluster.refuses("later than until", "history", "--since", "now", "--until", "1h")
    assert 'named "Orders"' in cluster.run("undo", "--since", "1h", "-d", "Orders")
