"""Runs each script on Dolmen and on PostgreSQL. A statement is a line, with any indented lines after it."""

import re
from pathlib import Path

import pytest

from .outcomes import connect, differences, outcome

SCRIPTS = sorted(Path(__file__).with_name("scripts").glob("*.sql"))


@pytest.mark.parametrize("binary", [False, True], ids=["simple", "binary"])
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_script(urls, script, binary):
    statements = [it for it in re.split(r"\n(?! )", script.read_text()) if it and not it.startswith("--")]
    found = list(differences(urls, statements, binary))
    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    "statement, construct",
    [
        ("CREATE VIEW v AS SELECT 1", "CREATE VIEW"),
        ("SAVEPOINT a", "SAVEPOINT"),
        ("CREATE TABLE t (a int CHECK (a > 0))", "CHECK"),
        ("CREATE TEMP TABLE t (a int)", "temporary"),
        ("SELECT stddev(1)", "stddev"),
        ("SELECT '1.2.3.4'::inet", "inet"),
        ("SELECT 'aa' ~ '(a)\\1'", "\\1"),
        ("SELECT 1 GROUP BY ROLLUP (1)", "GROUPING SET"),
        ("BEGIN ISOLATION LEVEL SERIALIZABLE", "serializable"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(urls, statement, construct):
    with connect(urls[0]) as connection:
        assert outcome(connection, statement) == "0A000"
        assert construct in connection.pgconn.error_message.decode()


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT " + "(1 + " * 5000 + "1" + ")" * 5000,
        "SELECT 1" + " + 1" * 200_000,
        "SELECT 1" + " UNION SELECT 1" * 100_000,
        "SELECT 1 FROM " + ", ".join(f"(SELECT 1) t{number}" for number in range(5000)),
        "SELECT " + "(" * 30 + "true" + " BETWEEN false AND true)" * 30,
        "SELECT (repeat('[', 100000) || repeat(']', 100000))::jsonb",
    ],
    ids=range(6),
)
def test_deep_nesting_is_refused(urls, statement):
    with connect(urls[0]) as connection:
        assert outcome(connection, statement) == "54001"
        assert connection.execute("SELECT 1").fetchone() == (1,)
