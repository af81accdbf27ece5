"""Plans a cascade over hourly segments with Dolmen and with Druid 37's classes, and times the leader's rounds."""

import argparse
import json
import os
import re
import statistics
import subprocess
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import servers
from druid import jars

NOW = datetime.now(UTC).replace(minute=0, second=0, microsecond=0)
PER_HOUR, PER_PUBLISH = 20, 20_000
DYNAMIC = {"type": "dynamic"}
SPEC = {
    "type": "reindexCascade",
    "dataSource": "orders",
    "defaultSegmentGranularity": "HOUR",
    "defaultPartitionsSpec": DYNAMIC,
    "ruleProvider": {
        "type": "inline",
        "partitioningRules": [
            {"id": name, "olderThan": age, "segmentGranularity": name, "partitionsSpec": DYNAMIC}
            for name, age in {"HOUR": "P1D", "DAY": "P30D", "MONTH": "P1Y"}.items()
        ],
        "deletionRules": [
            {
                "id": "trials",
                "olderThan": "P90D",
                "deleteWhere": {"type": "selector", "dimension": "plan", "value": "trial"},
            }
        ],
    },
}


def segment(hours_back, partition):
    start, end = (f"{NOW - timedelta(hours=hours_back + n):%Y-%m-%dT%H}:00:00.000Z" for n in (1, 0))
    return json.dumps(
        {
            "dataSource": "orders",
            "interval": f"{start}/{end}",
            "version": start,
            "loadSpec": {"type": "local", "path": f"orders/{start}/{partition}/index.zip"},
            "dimensions": "shop,plan",
            "metrics": "amount",
            "binaryVersion": 9,
            "size": 5_000_000,
            "shardSpec": {"type": "numbered", "partitionNum": partition, "partitions": 0},
        }
    )


def segments(numbers):
    return (segment(*divmod(number, PER_HOUR)) for number in numbers)


def dolmen_round(spec, file):
    """Returns jobs, seconds, and the process's peak of resident bytes."""
    command = [
        servers.DOLMEN,
        "compaction",
        "plan",
        "--spec",
        spec,
        "--segments",
        file,
        "--now",
        NOW.isoformat(),
        "-o",
        "json",
    ]
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=output).pid, 0)
        seconds = time.perf_counter() - start
        assert status == 0
        output.seek(0)
        # Reading the answer here would raise this process's peak, which the next child's starts from.
        jobs = int(subprocess.check_output("grep -o '\"task\":' | wc -l", shell=True, stdin=output))
    return jobs, seconds, usage.ru_maxrss * 1024


def druid_rounds(spec, file, rounds):
    source = Path(__file__).with_name("Planner.java")
    classes = jars.build("planner", jars.pom("37.0.0"), [source])
    command = [jars.DRUID_JAVA, "-Xmx4g", "-Duser.timezone=UTC", "-Dlog4j2.level=OFF", "-cp", classes]
    command += ["org.apache.druid.indexing.compact.Planner", spec, file, NOW.isoformat(), str(rounds + 1)]
    # The first round warms the JVM up.
    return [tuple(map(float, line.split())) for line in subprocess.check_output(command).splitlines()[1:]]


def compare(spec, file, rounds):
    print(f"{'Planner':10}{'Jobs':>6}{'Seconds':>9}{'MiB':>7}")
    samples = {
        "Dolmen": [dolmen_round(spec, file) for _ in range(rounds)],
        "Druid": druid_rounds(spec, file, rounds),
    }
    medians = {
        name: [statistics.median(it) for it in zip(*samples, strict=True)]
        for name, samples in samples.items()
    }
    for name, (jobs, seconds, memory) in medians.items():
        print(f"{name:10}{jobs:6.0f}{seconds:9.2f}{memory / 2**20:7.0f}")
    ours, theirs = medians.values()
    print(f"{theirs[1] / ours[1]:.1f}x as fast, in {ours[2] / theirs[2]:.0%} of the memory\n", flush=True)


def time_leader(spec, options):
    with servers.dolmen(options.dir) as cluster:

        def timed(*arguments, stdin=None):
            """Runs a command, and returns the seconds of the round that follows, as the leader logs them."""

            def rounds():
                logs = "".join(log.read_text() for log in sorted(cluster.directory.glob("*.log")))
                return set(re.findall(r"(?m)^(\S+) .*planned compaction.* micros=(\d+)", logs))

            before = rounds()
            cluster.run(*arguments, stdin=stdin)
            return int(min(servers.eventually(lambda: rounds() - before))[1]) / 1e6

        for numbers in reversed(
            [range(options.segments)[at : at + PER_PUBLISH] for at in range(0, options.segments, PER_PUBLISH)]
        ):
            cluster.run("segment", "publish", "-", stdin="\n".join(segments(numbers)))
        full = statistics.median(timed("compaction", "submit", spec) for _ in range(options.rounds))
        print(f"{'A full round on the leader':44}{full * 1000:9.1f} ms")
        for place, hours_back in {
            "the newest hour": 0,
            "an HOUR job": 48,
            "a DAY job": 1440,
            "a MONTH job": 12_000,
        }.items():
            partitions = range(PER_HOUR, PER_HOUR + options.rounds)
            part = statistics.median(
                timed("segment", "publish", "-", stdin=segment(hours_back, it)) for it in partitions
            )
            print(
                f"{'A round after one segment in ' + place:44}{part * 1000:9.1f} ms{part / full:8.2%}",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    parser.add_argument("--dir", help="a directory on the disk to measure")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--segments", type=int, default=1_000_000)
    parser.add_argument("--only", choices=["planners", "leader"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.dir) as directory:
        spec, file = Path(directory, "spec.json"), Path(directory, "segments.json")
        spec.write_text(json.dumps({"type": "autocompact", "spec": SPEC}))
        if options.only != "leader":
            with file.open("w") as out:
                out.writelines(
                    f"{',' if at else '['}{it}\n" for at, it in enumerate(segments(range(options.segments)))
                )
                out.write("]")
            compare(spec, file, options.rounds)
        if options.only != "planners":
            time_leader(spec, options)


if __name__ == "__main__":
    main()
