"""What a statement comes to, in a form in which two servers can be compared."""

import re

import psycopg


def connect(url, **options):
    return psycopg.connect(url, autocommit=True, prepare_threshold=None, **options)


def empty(url):
    with connect(url) as connection:
        for kind, word in ("r", "TABLE"), ("S", "SEQUENCE"):
            query = "SELECT oid::regclass::text FROM pg_class WHERE relnamespace = 2200 AND relkind = %s"
            for (name,) in connection.execute(query, [kind]).fetchall():
                connection.execute(f"DROP {word} {name} CASCADE")


def describe(result, statement):
    if state := result.error_field(psycopg.pq.DiagnosticField.SQLSTATE):
        return state.decode()
    columns = range(result.nfields)
    rows = [[result.get_value(row, column) for column in columns] for row in range(result.ntuples)]
    if not re.search(r"(?i)order by[^)]*$|^fetch", statement):
        rows.sort(key=repr)
    headings = [(result.fname(column), result.ftype(column), result.fmod(column)) for column in columns]
    return {"tag": result.command_status, "headings": headings, "rows": rows}


def outcome(connection, statement, binary=False):
    """Returns a SQLSTATE, or the tag, the columns' names and types, and the rows' bytes."""
    wire = connection.pgconn
    text = statement.encode()
    result = wire.exec_params(text, [], result_format=1) if binary else wire.exec_(text)
    return describe(result, statement)


def differences(urls, statements, binary=False):
    with connect(urls[0]) as ours, connect(urls[1]) as theirs:
        for statement in statements:
            got, expected = outcome(ours, statement, binary), outcome(theirs, statement, binary)
            if got != expected:
                yield f"{statement}\n  got      {got} {ours.pgconn.error_message}\n  expected {expected}"
