"""Runs clusters through seeded faults, and checks that nothing was lost. A seed fixes the faults, not their timing."""

import argparse
import itertools
import json
import subprocess
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date, timedelta
from pathlib import Path
from random import Random

from fleet import fleet
from grpc_client import generate
from recovery.support import segment, sql
from servers import eventually

from . import checks, faults
from .clients import REGISTERS, Client, Record, offsets
from .network import network

HERE = Path(__file__).parent

JOBS = 500
DAILY = {"type": "compactInline", "targetState": {"granularitySpec": {"segmentGranularity": "DAY"}}}
CASCADE = {"type": "compactCascade", "dataSource": "aged", "rules": [{"period": "PT0S", "template": DAILY}]}

TABLES = """
CREATE TABLE accounts (id int PRIMARY KEY, balance int);
INSERT INTO accounts SELECT id, 0 FROM generate_series(0, 7) id;
CREATE TABLE transfers (name text, gains int, loses int)
"""


def build_tools(directory):
    generate(directory)
    shim = ["cc", "-std=c23", "-shared", "-fPIC", "-O2", "-Wall", "-Werror", HERE / "shim.c", "-ldl"]
    subprocess.run([*shim, "-o", directory / "shim.so"], check=True)
    subprocess.run(
        ["go", "build", "-buildvcs=false", "-o", directory / "checker"], cwd=HERE / "checker", check=True
    )
    return directory


def prepare(cluster):
    for key in REGISTERS:
        cluster.run("config", "set", key, "-", stdin=checks.FIRST_VALUE)
    cluster.run("segment", "publish", "-", stdin=json.dumps([segment(1)]))
    cluster.run("offsets", "reset", "orders", "-", stdin=offsets(1).decode())
    sql(cluster, TABLES)
    hours = (f"{date(2020, 1, 1) + timedelta(day)}T00/PT1H" for day in range(JOBS))
    cluster.run(
        "segment", "publish", "-", stdin=json.dumps([segment(1, "aged", interval=it) for it in hours])
    )
    cluster.run("compaction", "submit", "-", stdin=json.dumps(CASCADE))


def schedule(size, count, random):
    """Yields lists of faults that last together. Every kind comes up before any comes again."""
    kinds = faults.ON_ANY_CLUSTER + (faults.BETWEEN_NODES + faults.ON_MEMBERS) * (size > 1)
    rounds = (random.sample(kinds, len(kinds)) for _ in itertools.count())
    for fault in itertools.islice(itertools.chain.from_iterable(rounds), count):
        # These ask the cluster nothing, so they can strike one that is in trouble already.
        second = random.choice([faults.kill, faults.power_loss])
        has_second = fault in [*faults.BETWEEN_NODES, faults.move_to_another_host] and random.random() < 0.3
        yield [fault, second] if has_second else [fault]


def inflict(victim, together, record):
    lasting = [fault(victim) for fault in together]
    for fault in lasting:
        next(fault)
        # Some outlast the time after which a node gives its majority up.
        time.sleep(victim.random.uniform(0.1, 1.2) + 3 * (victim.random.random() < 0.1))
    if len(lasting) > 1:
        victim.restart_the_dead()
    for fault in reversed(lasting):
        next(fault, None)
    victim.restart_the_dead()

    before = record.acknowledged

    def has_recovered():
        assert all(host.runs() for host in victim.hosts), "a node has stopped for no reason"
        goal = victim.status()["revision"]
        return record.acknowledged > before and all(
            node["revision"] >= goal for node in victim.status()["nodes"]
        )

    eventually(has_recovered)


def run(tools, seed, size, plan, tally=None):
    """Returns how many operations were checked."""
    random, record, stop = Random(seed), Record(), threading.Event()
    with fleet(0, ["--snapshot-entries", 300]) as cluster, network(cluster.hosts) as between:
        victim = faults.Victim(cluster, size, between, tools / "shim.so", random)
        prepare(cluster)
        hosts = [*victim.hosts, victim.spare] * (4 if size == 1 else 2)
        with ThreadPoolExecutor(len(hosts)) as pool:
            clients = [Client(host, victim.hosts, record, Random(random.random())) for host in hosts]
            running = [pool.submit(client.run, stop) for client in clients]
            try:
                for together in plan:
                    print(f"seed {seed}, {size} nodes:", *(fault.__name__ for fault in together), flush=True)
                    inflict(victim, together, record)
                    if tally is not None:
                        tally.update(fault.__name__ for fault in together)
                # Work that never succeeds is reported last, as the checks may find its cause.
                with suppress(AssertionError):
                    eventually(lambda: record.has_each_kind() or any(it.done() for it in running))
            finally:
                stop.set()
        for client in running:
            client.result()
        checks.check_rows(victim.hosts[0].url(), record)
        checks.check_registers(tools / "checker", record)
        cluster.await_identical()
        assert record.has_each_kind(), "some kind of work has never succeeded"
        oldest = cluster.json("history", "--table", "druid_config", "--until", 20)
        assert oldest, "history has been trimmed"
    return len(record.operations) + sum(map(len, record.outcomes.values()))


def main():
    parser = argparse.ArgumentParser(prog="chaos", description=__doc__)
    parser.add_argument("--faults", type=int, default=1000, help="how many to inject in all")
    parser.add_argument(
        "--seed", type=int, default=1, help="the first cluster's; each later one has the next"
    )
    parser.add_argument("--sizes", type=int, nargs="+", default=[3, 5, 3, 1], choices=[1, 3, 5])
    options, tally, operations = parser.parse_args(), Counter(), 0
    with tempfile.TemporaryDirectory() as directory:
        tools = build_tools(Path(directory))
        for seed in itertools.count(options.seed):
            size = options.sizes[seed % len(options.sizes)]
            operations += run(
                tools,
                seed,
                size,
                schedule(size, min(32, options.faults - tally.total()), Random(seed)),
                tally,
            )
            print(
                f"{tally.total()} faults and {operations} operations have passed: {dict(tally)}", flush=True
            )
            if tally.total() >= options.faults:
                return


if __name__ == "__main__":
    main()
