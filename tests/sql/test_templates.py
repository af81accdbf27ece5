"""Compaction templates, through the commands and through SQL."""

import json

import psycopg
import pytest

from .outcomes import connect


def template(granularity):
    return {"type": "compactInline", "targetState": {"granularitySpec": {"segmentGranularity": granularity}}}


def test_a_template_is_shared_followed_and_read(cluster):
    def put(granularity):
        cluster.run("compaction", "template", "put", "oldData", "-", stdin=json.dumps(template(granularity)))

    rule = {"period": "PT0S", "template": {"type": "compactCatalog", "templateId": "oldData"}}
    put("DAY")
    for name in "a", "b":
        cluster.run(
            "compaction",
            "submit",
            "-",
            stdin=json.dumps({"type": "compactCascade", "dataSource": name, "rules": [rule]}),
        )
    with connect(cluster.nodes()[1]["sql"]) as connection:
        for granularity in "DAY", "MONTH":
            put(granularity)
            assert connection.execute("SELECT * FROM index_template.oldData").fetchall() == [
                ("compactInline", template(granularity))
            ]
        assert cluster.json("compaction", "template", "list")[0]["used_by"] == ["a", "b"]

        for name in "a", "b":
            cluster.refuses("is in use", "compaction", "template", "delete", "oldData")
            cluster.run("compaction", "terminate", name)
        cluster.run("compaction", "template", "delete", "oldData")
        with pytest.raises(psycopg.errors.UndefinedTable):
            connection.execute("SELECT type FROM index_template.oldData")
    kinds = {entry["type"] for entry in cluster.json("audit", "list")}
    assert kinds >= {f"compaction.{it}" for it in ["submit", "terminate", "template.put", "template.delete"]}
