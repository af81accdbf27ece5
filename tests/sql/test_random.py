"""Seeded random queries and writes, on tables with NULLs, duplicates and indexes."""

import random

import pytest

from .outcomes import differences

TABLES = [
    "CREATE TABLE a (id int PRIMARY KEY, n int, s varchar(20), b boolean)",
    "CREATE TABLE b (id int, n bigint, s text, b boolean)",
    "CREATE INDEX ON a (b, s, n)",
    "CREATE INDEX ON b (n)",
]


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.aliases = 0

    def pick(self, *choices):
        return self.random.choice(choices)

    def literal(self, kind):
        values = {
            "n": ["0", "1", "2", "3", "-1"],
            "s": ["''", "'a'", "'ab'", "'B'", "'é'"],
            "b": ["true", "false"],
        }
        return self.pick(*values[kind], {"n": "NULL::int", "s": "NULL::text", "b": "NULL::bool"}[kind])

    def value(self, kind, tables, depth):
        """Fills a random form. Each of its fields names the kind of what goes there."""
        if depth == 0 or self.random.random() < 0.2:
            column = self.pick("n", "id") if kind == "n" else kind
            return self.pick(*[f"{self.pick(*tables)}.{column}"] * 2, self.literal(kind))
        inner = self.alias()
        source = f"FROM {self.pick('a', 'b')} {inner} WHERE {{w}}"
        forms = {
            "n": ["{n} + {n}", "{n} * {n}", "{n} % 3", "length({s})", f"SELECT count({inner}.n) {source}"],
            "s": [
                "{s} || {s}",
                "upper({s})",
                "substr({s}, 2)",
                "{n}::text",
                f"SELECT max({inner}.s) {source}",
            ],
            "b": [
                *[f"{{{of}}} {operator} {{{of}}}" for of in "ns" for operator in ["=", "=", "<>", "<", ">="]],
                *["{b} AND {b}", "{b} AND {b}", "{b} OR {b}", "NOT {b}", "{n} IS NULL", "{s} LIKE 'a%'"],
                *["{n} IN (1, 2, {n})", "{s} NOT IN ('a', 'B')", "{n} BETWEEN {n} AND 2", "{b} IS NOT TRUE"],
                *[f"EXISTS (SELECT {source})", f"{{n}} NOT IN (SELECT {inner}.n {source})"],
                f"{{n}} < ANY (SELECT {inner}.id {source})",
            ],
        }
        form = self.pick(*forms[kind], "CASE WHEN {b} THEN {k} ELSE {k} END", "coalesce({k}, {k})")
        # Where PostgreSQL folds constants away, a branch's varchar(20) would show through in the heading.
        form = f"({form})::text" if kind == "s" and "{k}" in form else form
        parts = form.replace("}", "{").split("{")
        for position in range(1, len(parts), 2):
            field = parts[position]
            reach = [*tables, inner, inner] if field == "w" else tables
            parts[position] = self.value({"w": "b", "k": kind}.get(field, field), reach, depth - 1)
        return f"({''.join(parts)})"

    def alias(self):
        self.aliases += 1
        return f"t{self.aliases}"

    def query(self):
        tables = [self.alias()]
        source = f"{self.pick('a', 'b')} {tables[0]}"
        for _ in range(self.pick(0, 0, 1, 1, 2)):
            new, kind = self.alias(), self.pick("n", "s", "id")
            join = self.pick("JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN")
            condition = f"{new}.{kind} = {self.pick(*tables)}.{kind}"
            tables.append(new)
            extra = self.value("b", tables, 1) if join != "FULL JOIN" else "true"
            source += f" {join} {self.pick('a', 'b')} {new} ON {condition} AND {extra}"
        first, second = (self.value(self.pick(*"nsb"), tables, 2) for _ in range(2))
        number = self.value("n", tables, 1) + f" + {tables[0]}.n"
        rest = f"FROM {source} WHERE {self.value('b', tables, 3)}"
        direction = self.pick("", "DESC", "NULLS FIRST", "DESC NULLS LAST")
        return self.pick(
            f"SELECT {first} AS x, {second} AS y {rest}",
            f"SELECT DISTINCT {first} AS x, {second} AS y {rest} ORDER BY 1 {direction}, 2 LIMIT 4 OFFSET 1",
            f"SELECT {tables[0]}.n {rest} ORDER BY 1 {direction} LIMIT 5",
            f"SELECT {first} AS x, count(*), sum({number}), avg(DISTINCT {number}) {rest} GROUP BY 1",
            f"SELECT {number} AS x {rest} {self.pick('UNION', 'EXCEPT ALL', 'INTERSECT')} SELECT n FROM b",
        )

    def write(self):
        table = self.pick("a", "b")
        row = f"{self.random.randrange(30)}, {', '.join(map(self.literal, 'nsb'))}"
        condition = f"id % 3 = {self.pick(0, 1, 2)} AND {self.value('b', [table], 2)}"
        return self.pick(
            f"INSERT INTO {table} VALUES ({row})",
            f"INSERT INTO a VALUES ({row}) ON CONFLICT (id) DO UPDATE SET n = EXCLUDED.n",
            f"UPDATE {table} SET n = {self.value('n', [table], 1)} % 4 WHERE {condition} RETURNING *",
            f"DELETE FROM {table} WHERE n = 1 AND {condition}",
        )


@pytest.mark.parametrize("seed", range(4))
def test_random_statements(urls, seed):
    generator = Generator(seed)
    statements = TABLES + [generator.write() for _ in range(70)]
    statements += [generator.write() if number % 8 == 0 else generator.query() for number in range(400)]
    found = list(differences(urls, statements))
    assert not found, "\n".join(found[:5])
