"""Replays Druid's statements on three nodes of Dolmen, and on PostgreSQL with two synchronous standbys."""

import argparse
import statistics
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import servers
from druid import jars
from servers import POSTGRES, address, password
from sql.outcomes import connect

from .replay import SCRIPTS, VARIABLES

HERE = Path(__file__).resolve().parent

POLLS = {
    "poll ids": "SELECT id, dataSource, used_status_last_updated FROM druid_segments WHERE used = true",
    "poll payloads": "SELECT payload FROM druid_segments WHERE used=true",
}

TUNED = ["shared_buffers=2GB", "max_wal_size=8GB", "wal_buffers=64MB", "max_connections=200", "jit=off"]


def replay(script, url, clients, seconds):
    """Returns the transactions per second, and each one's microseconds."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "script").write_text("\n".join(script) + "\n")
        command = [
            POSTGRES / "pgbench",
            "-n",
            "-M",
            "prepared",
            "-f",
            "script",
            "--log",
            f"-c{clients}",
            f"-T{seconds}",
        ]
        command += [f"-D{name}={value}" for name, value in VARIABLES.items()]
        report = subprocess.check_output([*command, url], cwd=directory, text=True)
        log = next(Path(directory).glob("pgbench_log.*")).read_text()
    return float(report.split("tps = ")[1].split()[0]), [int(line.split()[2]) for line in log.splitlines()]


def poll(query, url, clients, seconds):
    jdbc = f"jdbc:postgresql://{address(url)}/druid?user=druid&password={password(url) or ''}"
    command = [
        "java",
        "-cp",
        jars.driver("42.7.15"),
        HERE / "Poll.java",
        jdbc,
        str(clients),
        str(seconds),
        query,
    ]
    *polls, whole = map(int, subprocess.check_output(command).split())
    return len(polls) / whole * 1e6, polls


def summary(samples):
    """Returns the median rate, and a description with its range and the median percentiles in milliseconds."""
    rates = [rate for rate, _ in samples]
    p50, p99 = (
        statistics.median(sorted(it)[len(it) * p // 100] for _, it in samples) / 1000 for p in (50, 99)
    )
    rate = statistics.median(rates)
    return rate, f"{f'{rate:.5g} ({min(rates):.4g}-{max(rates):.4g})':24}{p50:9.2f}{p99:9.2f}"


def compare(name, measure, cluster, postgres, options):
    for clients in options.clients:
        urls = [*(node["sql"] for node in cluster.roles()[:2]), postgres]
        rounds = [[measure(url, clients, options.seconds) for url in urls] for _ in range(options.rounds)]
        summaries = [summary(samples) for samples in zip(*rounds, strict=True)]
        for server, (rate, text) in zip(
            ["Dolmen leader", "Dolmen follower", "PostgreSQL"], summaries, strict=True
        ):
            print(f"{name:15}{clients:7}  {server:17}{text}{rate / summaries[-1][0]:7.2f}x", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    parser.add_argument("--dir", help="a directory on the disk to measure")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=3)
    parser.add_argument("--clients", type=lambda text: [int(it) for it in text.split(",")], default=[1, 64])
    parser.add_argument("--segments", type=int, default=50_000, help="how many are there at the start")
    parser.add_argument("--only", default="", help="only the cases whose name contains this")
    options = parser.parse_args()

    # The polls come first, while both servers have the same rows.
    cases = {name: partial(poll, query) for name, query in POLLS.items()}
    cases |= {name: partial(replay, script) for name, script in SCRIPTS.items()}
    with servers.dolmen(options.dir) as cluster, servers.postgres(TUNED, 2, options.dir) as postgres:
        for url in cluster.nodes()[0]["sql"], postgres:
            with connect(url) as connection:
                connection.execute(
                    (HERE / "tables.sql").read_text().replace(":segments", str(options.segments))
                )
                connection.execute("VACUUM ANALYZE")
        print(
            f"{'Work':15}{'Clients':7}  {'Server':17}{'Per second (range)':24}{'p50 ms':>9}{'p99 ms':>9}{'Ratio':>8}"
        )
        for name, measure in cases.items():
            if options.only in name:
                compare(name, measure, cluster, postgres, options)


if __name__ == "__main__":
    main()
