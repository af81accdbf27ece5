"""Turns good input into nearly good input."""

import os
import re

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "1000"))
SEED = int(os.environ.get("FUZZ_SEED", "1"))

NUMBERS = [0, 1, -1, 65536, 2**31 - 1, -(2**31), 2**32, 2**63 - 1, -(2**63), 2**64, 1e308, 0.5]
TIMES = [
    "-146136543-09-08T08:23:32.096Z",
    "146140482-04-24T15:36:27.903Z",
    "0000-01-01",
    "9999-12-31T23:59:60",
]
TEXTS = [
    "",
    " ",
    "é",
    "𝄞",
    "\\",
    "%",
    "{",
    "{{}}",
    "[",
    '"',
    "(",
    "a" * 300,
    "NaN",
    "infinity",
    "-",
    "1e9999",
]
TEXTS += [*TIMES, "/".join(TIMES[:2]), "2020/2020", "P0D", "PT0.001S", "P2147483647Y", "P-1D", "P99999999W"]
TEXTS += ["2147483647 years", "ALL", "NONE", "SECOND", "WEEK", "Pacific/Apia"]

TOKEN = re.compile(r"'(?:[^']|'')*'|\w+|::|[-+*/<>=~!@#%^&|?]+|\S")


def of_bytes(data, random):
    data = bytearray(data)
    for _ in range(random.randint(1, 3)):
        start = random.randint(0, len(data))
        size = random.choice([0, 1, 1, 2, 4, 8])
        edge = random.choice([b"\0", b"\xff", b"\x7f", b"\x80"]) * size
        data[start : start + size] = random.choice([random.randbytes(size), edge, b"", data[:size]])
    return bytes(data)


def of_sql(statement, corpus, random):
    tokens = TOKEN.findall(statement)
    for _ in range(random.randint(1, 2)):
        literals = [place for place, token in enumerate(tokens) if token[0] in "'0123456789"]
        if literals and random.random() < 0.7:
            place = random.choice(literals)
            text, number = f"'{random.choice(TEXTS)}'", f"({random.choice([*NUMBERS, 'NULL'])})"
            tokens[place] = text if tokens[place][0] == "'" else number
        else:
            tokens[random.randrange(len(tokens))] = random.choice(TOKEN.findall(random.choice(corpus)))
    return " ".join(tokens)


def of_json(value, random):
    """Changes one value somewhere inside."""
    if isinstance(value, dict) and value and random.random() < 0.95:
        key = random.choice(list(value))
        return value | {key: of_json(value[key], random)}
    if isinstance(value, list) and value and random.random() < 0.9:
        place = random.randrange(len(value))
        return [*value[: place + (random.random() < 0.2)], of_json(value[place], random), *value[place + 1 :]]
    if random.random() < 0.15:
        return random.choice([None, True, [], {}, [value], *NUMBERS, *TEXTS])
    if isinstance(value, str):
        return random.choice(
            [random.choice(TEXTS), of_bytes(value.encode(), random).decode(errors="replace")]
        )
    return random.choice(NUMBERS)
