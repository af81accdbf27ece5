"""Calls each function and operator that PostgreSQL has for common types. Dolmen answers alike, or with 0A000."""

import random

from .outcomes import connect, outcome

INTEGERS = ["0", "1", "2", "3", "-1", "-7", "12", "255"]
FRACTIONS = [*INTEGERS, "0.5", "-2.5", "1234.5678", "0.001"]
TEXTS = [
    "",
    "a",
    "b",
    "abcabc",
    " Ab c ",
    "Köln",
    "%b_",
    "a.(c)",
    "day",
    "UTC",
    "hex",
    "UTF8",
    "YYYY-MM-DD HH24",
    "it''s",
    "1",
]
JSON = [
    "null",
    "1.50",
    '"a"',
    "[]",
    '[1, "a", [2]]',
    '{"a": 1, "b": {"a": null}}',
    '{"b":2,"a":["x"]}',
    "true",
]
TIMES = ["2024-02-29 13:14:15.678", "1999-12-31 23:59:59", "2023-01-01"]
VALUES = {
    "boolean": ["t", "f"],
    "smallint": INTEGERS,
    "integer": INTEGERS,
    "bigint": [*INTEGERS, "1700000000000"],
    "numeric": FRACTIONS,
    "real": FRACTIONS,
    "double precision": FRACTIONS,
    "text": TEXTS,
    "character": TEXTS,
    "name": ["UTF8", "utf-8", "LATIN1"],
    "bytea": ["", "abc", "b", r"\x00ff5c"],
    "json": JSON,
    "jsonb": JSON,
    "date": TIMES,
    "timestamp without time zone": TIMES,
    "timestamp with time zone": TIMES,
    "interval": ["0", "1 day", "-1 year 2 mons 3 days 04:05:06.5", "90 minutes"],
    "text[]": ["{}", "{a}", "{b,a}", "{0,NULL}"],
}

# Left out are those that look at the server or its catalog, and one whose rows can be endless.
FUNCTIONS = """
    SELECT format(CASE WHEN prokind = 'a' THEN 'SELECT %I({}) FROM generate_series(1, 3)' ELSE 'SELECT * FROM %I({})' END,
        proname), proargtypes::regtype[]::text[]
    FROM pg_proc WHERE prokind IN ('f', 'a') AND provolatile <> 'v' AND provariadic = 0 AND pronargs > 0
        AND proname !~ '^(pg_|has_|to_reg|_pg|current_setting|generate_series|regclass)' ORDER BY 1, 2"""
OPERATORS = (
    "SELECT oprname, oprleft::regtype::text, oprright::regtype::text FROM pg_operator ORDER BY 1, 2, 3"
)
CASTS = [(source, target) for source in VALUES for target in VALUES]


def calls(reference):
    choose = random.Random(0).choice

    def value(of):
        return f"'{choose(VALUES[of])}'::{'bpchar' if of == 'character' else of}"

    for form, types in reference.execute(FUNCTIONS).fetchall():
        if set(types) <= set(VALUES):
            yield [form.format(", ".join(map(value, types))) for _ in range(8 * len(types))]
    for name, left, right in reference.execute(OPERATORS).fetchall():
        if right in VALUES and left in [*VALUES, "-"]:
            yield [f"SELECT {'' if left == '-' else value(left)} {name} {value(right)}" for _ in range(12)]
    for source, target in CASTS:
        yield [f"SELECT {value(source)}::{target}" for _ in range(4)]


def test_functions_operators_and_casts(urls):
    wrong, alike = [], 0
    with connect(urls[0]) as ours, connect(urls[1]) as theirs:
        for statements in calls(theirs):
            for statement in statements:
                if (got := outcome(ours, statement)) == "0A000":
                    break
                if got != (expected := outcome(theirs, statement)):
                    wrong.append(f"{statement}\n  got      {got}\n  expected {expected}")
                    break
                alike += 1
    assert not wrong, "\n".join(wrong)
    assert alike > 5000
