import json
import threading
import time
from contextlib import contextmanager, suppress

import psycopg

from servers import ROOT
from sql.outcomes import connect

SAMPLE = ROOT / "samples/pg_dump-37.sql.gz"


def sql(cluster, statement, *parameters):
    with connect(cluster if isinstance(cluster, str) else cluster.nodes()[0]["sql"]) as connection:
        cursor = connection.execute(statement, parameters or None)
        return cursor.fetchall() if cursor.description else cursor.rowcount


def contents(cluster, without=()):
    """Returns every row of every table, but for the tables and columns named."""
    url = cluster if isinstance(cluster, str) else cluster.nodes()[0]["sql"]
    with connect(url, row_factory=psycopg.rows.dict_row) as connection:
        names = connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall()
        return {
            name: sorted(
                repr(sorted(it for it in row.items() if it[0] not in without))
                for row in connection.execute(f'SELECT * FROM "{name}"')
            )
            for name in (it["tablename"].replace('"', '""') for it in names)
            if name not in without
        }


def segment(day, source="orders", partition=0, **fields):
    return {
        "dataSource": source,
        "interval": f"2020-01-{day:02}T00:00:00.000Z/2020-01-{day + 1:02}T00:00:00.000Z",
        "version": "2020-02-01T00:00:00.000Z",
        "loadSpec": {"type": "local", "path": f"/deep/{source}/{day}/index.zip"},
        "shardSpec": {"type": "numbered", "partitionNum": partition, "partitions": 0},
        "size": 1000,
    } | fields


def publish(cluster, *segments):
    cluster.run("segment", "publish", "-", stdin=json.dumps(segments))


def revision(cluster):
    return cluster.json("cluster", "status")["revision"]


def backup(cluster):
    return cluster.json("cluster", "status")["backup"]


def await_backup(cluster):
    """Waits until all that has been written can be restored."""
    wanted, deadline = revision(cluster), time.monotonic() + 60
    while (status := backup(cluster))["restorable_revision"] < wanted or status["state"] != "running":
        assert time.monotonic() < deadline, status
        time.sleep(0.05)


@contextmanager
def load(cluster):
    """Commits pairs of rows through every node, and yields when each id was acknowledged."""
    sql(cluster, "CREATE TABLE halves (id bigint PRIMARY KEY, payload text)")
    acknowledged, stop = {}, threading.Event()

    def write(number, url):
        ids = iter(range(number, 1 << 60, 8))
        while not stop.wait(0.02):
            with suppress(psycopg.Error), connect(url) as connection:
                while not stop.wait(0.005):
                    with connection.transaction():
                        id = next(ids)
                        connection.execute("INSERT INTO halves VALUES (%s, repeat('x', 500))", [id])
                        connection.execute("INSERT INTO halves VALUES (%s)", [-id])
                    acknowledged[id] = time.time()

    threads = [threading.Thread(target=write, args=(it["id"], it["sql"])) for it in cluster.nodes()]
    for thread in threads:
        thread.start()
    try:
        yield acknowledged
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def loaded_ids(cluster):
    """Returns the ids that `load` wrote, having checked that no transaction is there in part."""
    ids = {id for (id,) in sql(cluster, "SELECT id FROM halves")}
    assert ids == {-id for id in ids}
    return {id for id in ids if id > 0}
