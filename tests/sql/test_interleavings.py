"""Two sessions take turns, on Dolmen and on PostgreSQL, and must wait and end alike."""

import random
import select

import pytest

from .outcomes import connect, describe, outcome

SETUP = "CREATE TABLE t (id int PRIMARY KEY, n int, u int UNIQUE); INSERT INTO t VALUES (1, 0, 1), (2, 0, 2)"
REPEATABLE = "BEGIN ISOLATION LEVEL REPEATABLE READ"

# A step is a session's number and its statement.
CASES = {
    "retest": [
        "0 BEGIN",
        "0 UPDATE t SET n = 1 WHERE id = 1",
        "1 UPDATE t SET n = 2 WHERE n = 0",
        "0 COMMIT",
    ],
    "increment": ["0 BEGIN", "0 UPDATE t SET n = n + 1", "1 UPDATE t SET n = n + 1 WHERE id = 2", "0 COMMIT"],
    "deleted": ["0 BEGIN", "0 DELETE FROM t WHERE id = 1", "1 SELECT * FROM t FOR UPDATE", "0 COMMIT"],
    "duplicate": [
        "0 BEGIN",
        "0 INSERT INTO t VALUES (3, 0, 3)",
        "1 INSERT INTO t VALUES (4, 0, 3)",
        "0 COMMIT",
    ],
    "freed": [
        "0 BEGIN",
        "0 INSERT INTO t VALUES (3, 0, 3)",
        "1 INSERT INTO t VALUES (3, 1, 4)",
        "0 ROLLBACK",
    ],
    "unseen": [
        "0 BEGIN",
        "0 INSERT INTO t VALUES (3, 0, 3)",
        "1 UPDATE t SET n = 1 WHERE id = 3",
        "0 COMMIT",
    ],
    "swap": [
        f"1 {REPEATABLE}",
        "1 SELECT 1",
        "0 UPDATE t SET n = 1",
        "1 SELECT * FROM t",
        "1 SELECT n FROM t FOR UPDATE",
    ],
    "truncated": ["0 BEGIN", "0 TRUNCATE t", "1 INSERT INTO t VALUES (1, 5, 5)", "0 COMMIT"],
    "not null": [
        "0 BEGIN",
        "0 ALTER TABLE t ALTER n SET NOT NULL",
        "1 INSERT INTO t VALUES (3, NULL, 3)",
        "0 COMMIT",
    ],
    "old name": [
        "0 BEGIN",
        "0 ALTER TABLE t RENAME TO t_old",
        "0 DROP TABLE IF EXISTS t",
        "0 ALTER TABLE t_old RENAME TO t",
        "0 COMMIT",
    ],
    "swapped": [
        "0 BEGIN",
        "0 ALTER TABLE t RENAME TO t_old",
        "0 CREATE TABLE t (id int, n int, u int)",
        "1 INSERT INTO t VALUES (3, 0, 3)",
        "0 COMMIT",
        "0 SELECT count(*) FROM t_old",
        "0 DROP TABLE t_old",
    ],
    "dropped": ["0 BEGIN", "0 DROP TABLE t", "1 DELETE FROM t", "0 COMMIT"],
    "nowait": [
        "0 BEGIN",
        "0 DELETE FROM t WHERE id = 1",
        "1 SELECT id FROM t FOR UPDATE SKIP LOCKED",
        "1 SELECT id FROM t FOR UPDATE NOWAIT",
    ],
    "aborted": ["0 BEGIN", "0 UPDATE t SET n = 1", "1 UPDATE t SET n = 2", "0 SELECT 1 / 0", "0 COMMIT"],
}


def random_case(seed):
    choose = random.Random(seed).choice
    steps = [f"{session} {choose(['BEGIN', REPEATABLE])}" for session in (0, 1)]
    # One row is contested, so that no deadlock leaves the choice of its victim to the server.
    statements = [
        "SELECT * FROM t",
        "SELECT n FROM t WHERE id = 1 FOR UPDATE",
        "UPDATE t SET n = n + 1 WHERE id = 1 RETURNING n",
        "UPDATE t SET n = 5 WHERE id = 1 AND n = 0",
        "INSERT INTO t VALUES (1, 9, 1) ON CONFLICT (id) DO UPDATE SET n = t.n + 10",
        "COMMIT",
        "ROLLBACK",
    ]
    return steps + [f"{choose('01')} {choose(statements)}" for _ in range(10)]


class Session:
    def __init__(self, url):
        self.connection = connect(url)
        self.wire = self.connection.pgconn
        self.running = None

    def start(self, statement):
        self.running = statement
        self.wire.send_query(statement.encode())

    def poll(self, seconds):
        """Returns the outcome, or None if the statement is still waiting."""
        while self.wire.is_busy():
            if not select.select([self.wire.socket], [], [], seconds)[0]:
                return None
            self.wire.consume_input()
        results = list(iter(self.wire.get_result, None))
        statement, self.running = self.running, None
        return describe(results[-1], statement)


def settle(session, observer):
    """Waits until a statement on PostgreSQL has ended, or is known to wait for a lock."""
    query = "SELECT cardinality(pg_blocking_pids(%s)) > 0"
    while (result := session.poll(0.005)) is None:
        if observer.execute(query, [session.wire.backend_pid]).fetchone()[0]:
            return None
    return result


@pytest.mark.parametrize("steps", [*CASES.values(), *map(random_case, range(40))], ids=[*CASES, *range(40)])
def test_interleaving(cluster, urls, steps):
    with connect(urls[0]) as ours, connect(urls[1]) as theirs:
        assert outcome(ours, SETUP) == outcome(theirs, SETUP)
        # One of Dolmen's sessions is on the leader, and the other on a follower.
        pairs = [(Session(node["sql"]), Session(urls[1])) for node in cluster.roles()[:2]]
        for step in [*steps, "0 COMMIT", "1 COMMIT", "0 COMMIT"]:
            first = int(step[0])
            if not pairs[first][0].running:
                for session in pairs[first]:
                    session.start(step[2:])
            for tested, reference in pairs[first], pairs[1 - first]:
                if tested.running:
                    expected = settle(reference, theirs)
                    assert tested.poll(0.05 if expected is None else 60) == expected, step
        assert outcome(ours, "SELECT * FROM t") == outcome(theirs, "SELECT * FROM t")
        for pair in pairs:
            for session in pair:
                session.connection.close()


def test_a_deadlock_fails_one_session_and_frees_the_other(urls):
    first, second = Session(urls[0]), Session(urls[0])
    first.connection.execute(SETUP)
    for session, own in (first, 1), (second, 2):
        session.connection.execute(f"BEGIN; UPDATE t SET n = 1 WHERE id = {own}")
    for session in first, second:
        session.start("UPDATE t SET n = 2")
    outcomes = [session.poll(60) for session in (first, second)]
    assert sorted(it if it == "40P01" else it["tag"].decode() for it in outcomes) == ["40P01", "UPDATE 2"]
    for session in first, second:
        session.connection.close()
