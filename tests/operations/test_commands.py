"""Previews, summaries and advice on the command line."""

import json
import os
import pty
import subprocess
from collections import Counter
from datetime import UTC, datetime, timedelta
from random import Random

import pytest

import servers
from recovery.support import contents, publish, segment, sql


@pytest.fixture(scope="module")
def node():
    with servers.dolmen(flags=["--nodes", 1]) as cluster:
        yield cluster


def on_a_terminal(cluster, line, answer):
    ours, theirs = pty.openpty()
    os.write(ours, answer)
    variables = {
        "DOLMEN_ENDPOINTS": cluster.nodes()[0]["grpc"],
        "DOLMEN_TOKEN": cluster.description()["token"],
    }
    options = {"env": variables, "stdin": theirs, "capture_output": True, "text": True}
    result = subprocess.run([servers.DOLMEN, *line.split()], check=False, **options)
    os.close(ours)
    os.close(theirs)
    return result


def test_a_removal_is_previewed_and_only_a_yes_makes_it(node):
    publish(node, segment(1), segment(2), segment(3))
    node.run("offsets", "reset", "orders", "-", stdin='{"type": "object", "object": 1}')
    before, line = contents(node), "segment mark-unused -d orders -i 2020-01-01/2020-01-03"
    assert node.run(*line.split(), "--dry-run").startswith(
        "This would mark as unused 2 segments of orders in 2020-01-01"
    )
    assert "would delete the offsets of orders" in node.run("offsets", "delete", "orders", "--dry-run")
    rules = json.dumps([{"type": "loadByInterval", "interval": "2020-01-03/2021"}, {"type": "dropForever"}])
    for owner in ("orders", "_default"):
        assert "drop 2 used segments" in node.run("rule", "set", owner, "-", "--dry-run", stdin=rules)
    spec = json.dumps({"type": "inline", "dataSource": "orders"})
    assert "give orders 2 jobs" in node.run("compaction", "submit", "-", "--dry-run", stdin=spec)
    node.refuses("does not exist", "offsets", "delete", "other", "--dry-run")
    servers.assert_refused(on_a_terminal(node, line, b"\n"), "Go ahead?")
    assert (
        contents(node) == before and node.json("compaction", "list") == node.json("transaction", "list") == []
    )
    assert servers.succeeded(on_a_terminal(node, line, b"y\n")).startswith("Marked as unused 2 segments")


def test_a_write_that_is_sent_again_on_a_terminal_gets_its_first_answer(node):
    node.run("user", "add", "former", "--role", "read-only")
    for _ in range(2):
        assert "Removed" in servers.succeeded(
            on_a_terminal(node, "user remove former --request-id a", b"y\n")
        )


def test_an_error_says_what_to_do_next(node):
    node.refuses("`dolmen segment datasources` lists", "segment", "timeline", "nothing")
    node.refuses("`dolmen compaction list` lists", "compaction", "progress", "nothing")
    assert "evnts has no segments" in node.attempt("segment", "delete", "-d", "evnts", "--all").stderr
    node.refuses("Check DOLMEN_TOKEN", "table", "list", DOLMEN_TOKEN="the-token-of-nobody")


def test_a_query_gives_text_and_says_when_it_is_cut(node):
    assert node.json("sql", "SELECT 1 AS a, NULL AS a, '\\x00'::bytea AS b") == [
        {"a": "1", "a_2": None, "b": "\\x00"}
    ]
    cut = node.attempt("sql", "SELECT generate_series(1, 3)", "--limit", 2, "-o", "json")
    assert len(json.loads(cut.stdout)) == 2 and "only the first 2" in cut.stderr
    assert not node.attempt("sql", "SELECT generate_series(1, 3)", "--limit", 3).stderr


def test_a_timeline_counts_what_overlaps_each_bucket_with_or_without_an_index(node):
    random, first = Random(1), datetime(2020, 1, 1, tzinfo=UTC)
    starts = [first + timedelta(hours=random.randrange(2000)) for _ in range(60)]
    spans = [(start, start + timedelta(hours=random.choice([1, 24, 700]))) for start in starts]
    stored = []
    for version, (start, end) in enumerate(spans):
        fields = {"interval": f"{start.isoformat()}/{end.isoformat()}", "version": f"v{version}"}
        stored += [segment(1, "mixed", partition, **fields) for partition in range(random.choice([1, 2, 30]))]
    publish(node, *stored)
    publish(
        node, segment(1, "mixed", interval="-146136543-09-08T08:23:32.096Z/146140482-04-24T15:36:27.903Z")
    )
    sql(
        node,
        "UPDATE druid_segments SET used = version LIKE '%1' OR version > 'v3' WHERE datasource = 'mixed'",
    )

    def check(*flags):
        timeline = node.json("segment", "timeline", "mixed", "--buckets", 5, *flags)
        assert 5 <= len(timeline["buckets"]) <= 6
        for bucket in timeline["buckets"]:
            listed = node.json(
                "segment", "list", "-d", "mixed", "-i", bucket["interval"], "--all", "--no-payloads"
            )
            assert Counter(it["used"] for it in listed) == Counter(
                {True: bucket["used"], False: bucket["unused"]}
            )
        [counted] = [it for it in node.json("segment", "datasources", "--count") if it["name"] == "mixed"]
        assert counted["used"] + counted["unused"] == len(stored) + 1

    check()
    check("--interval", "2020-02-01/2020-02-06")
    for (index,) in sql(node, "SELECT indexname FROM pg_indexes WHERE indexdef LIKE '%druid_segments%used%'"):
        sql(node, f'DROP INDEX "{index}"')
    check()


def test_a_large_commit_has_exact_counts_in_history(node):
    rows = "SELECT n, 'a'::text AS datasource, repeat('x', 1000) AS filler FROM generate_series(1, 12000) n"
    sql(node, f"CREATE TABLE wide AS {rows}; CREATE TABLE small AS SELECT 1 AS n")
    sql(node, "UPDATE wide SET n = -n WHERE n > 3; DELETE FROM wide WHERE n > 0; DELETE FROM small")
    sql(node, "DROP TABLE wide")

    def summary(*flags):
        commits = node.json("history", "--limit", 2, *flags)
        return [
            [(it["table"], it["updated"], it["deleted"]) for it in commit["tables"]] for commit in commits
        ]

    assert summary() == [[("wide", 0, 11997)], [("wide", 11997, 3), ("small", 0, 1)]]
    assert (
        summary("--datasource", "a")
        == summary("--table", "wide")
        == [[("wide", 0, 11997)], [("wide", 11997, 3)]]
    )
    assert summary("--deletes")[1] == [("wide", 0, 3), ("small", 0, 1)]
    assert "system.tables" not in node.run("history", "--limit", 3)
    assert [it["is_sampled"] for it in node.json("history", "--limit", 2)] == [True, True]


def test_the_history_of_a_datasource_counts_its_own_rows_of_a_large_commit(node):
    rows = "SELECT n, 'mixed' || n % 3 AS datasource, repeat('x', 1000) AS filler FROM generate_series(1, 9000) n"
    sql(node, f"CREATE TABLE mixed AS {rows}")
    sql(
        node,
        """UPDATE mixed SET filler = upper(filler), datasource = CASE n WHEN 4500 THEN 'mixed1' WHEN 7500 THEN NULL
            ELSE datasource END; DELETE FROM mixed WHERE datasource = 'mixed2'""",
    )

    def summary(datasource, *flags):
        commits = node.json("history", "--datasource", datasource, *flags)
        assert all(it["datasources"] and not it["is_sampled"] for it in commits)
        return [
            (it["inserted"], it["updated"], it["deleted"]) for commit in commits for it in commit["tables"]
        ]

    assert summary("mixed0") == [(0, 3000, 0), (3000, 0, 0)]
    assert summary("mixed1") == [(0, 3001, 0), (3000, 0, 0)]
    # An update that had not left its transaction's memory is not recorded beside the delete.
    kinds = [it["kind"] for it in node.json("history", "--datasource", "mixed2", "--rows", "--limit", 10_000)]
    assert summary("mixed2") == [(0, kinds.count("update"), 3000), (3000, 0, 0)]
    assert summary("mixed2", "--deletes") == [(0, 0, 3000)]
    assert summary("mixed1", "--deletes") == summary("mixed3") == []
    sql(node, "ALTER TABLE mixed RENAME datasource TO old; ALTER TABLE mixed RENAME filler TO datasource")
    assert summary("mixed2") == []
