"""Holds what the clients were told against what the cluster has."""

import json
import subprocess
from collections import Counter

from recovery.support import sql

from .clients import HAPPENED, NOT_HAPPENED

FIRST_VALUE = "first"

NAMES = {
    "audit": "SELECT audit_key FROM druid_audit WHERE type = 'chaos'",
    "transfers": "SELECT name FROM transfers",
    "pending": "SELECT sequence_name FROM druid_pendingsegments",
    "segments": "SELECT version FROM druid_segments WHERE datasource = 'orders'",
    "compactions": "SELECT version FROM druid_segments WHERE version LIKE '%-c%'",
}


def check_rows(url, record):
    for kind, query in NAMES.items():
        stored, outcomes = Counter(name for (name,) in sql(url, query)), record.outcomes[kind]
        lost = [name for name, outcome in outcomes.items() if outcome == HAPPENED and not stored[name]]
        assert not lost, f"acknowledged writes to {kind} are lost: {lost}"
        denied = [name for name, outcome in outcomes.items() if outcome == NOT_HAPPENED and stored[name]]
        assert not denied, f"refused writes to {kind} have happened: {denied}"
        repeated = [name for name, count in stored.items() if count > 1]
        assert not repeated, f"writes to {kind} have happened twice: {repeated}"
    assert len(set(record.allocated)) == len(record.allocated), "an id was allocated twice"
    twice = sql(
        url, "SELECT start FROM druid_segments WHERE version LIKE '%-c%' GROUP BY 1 HAVING count(*) > 1"
    )
    assert not twice, f"jobs have run twice: {twice}"

    balances = Counter()
    for gains, loses in sql(url, "SELECT gains, loses FROM transfers"):
        balances.update({gains: 1, loses: -1})
    assert Counter(dict(sql(url, "SELECT id, balance FROM accounts"))) == balances, "an update is lost"


def check_registers(checker, record):
    """A write in doubt whose value nobody saw can be placed last, so it is left out. One that was seen has happened."""
    operations = [it for it in record.operations if it["end"]]
    in_doubt = {it["written"]: it for it in record.operations if not it["end"]}
    for operation in operations:
        if write := in_doubt.pop(operation["expected"], None):
            operations.append(write | {"end": 1 << 62})
    history = json.dumps({"first": FIRST_VALUE, "operations": operations})
    verdict = subprocess.run(
        [checker], input=history, text=True, capture_output=True, check=True
    ).stdout.strip()
    assert verdict == "Ok", f"the history is not linearizable: {verdict}"
