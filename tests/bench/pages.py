"""Every command, gRPC call and console page, on a store with a million segments in one datasource and on a small one.

A command stands for the calls that it makes. Only those of workers have no command, and are timed by themselves.
"""

import json
import re
import shlex
import subprocess
import time
from collections import defaultdict
from contextlib import closing, contextmanager
from random import Random
from statistics import median

import servers
from console.support import chromium, signed_in, visit
from fleet import TOKEN, fleet
from grpc_client import Client
from iceberg import support as iceberg
from recovery.support import segment, sql
from servers import eventually
from sql.outcomes import connect

from . import commands, data, report, shapes, usage
from .commands import BIG

SUMMARY_MS_MAX = 1000


class Stopwatch:
    """Runs commands on one cluster, and keeps the milliseconds of each."""

    def __init__(self, cluster):
        self.cluster, self.times, self.words = cluster, defaultdict(list), {}

    @contextmanager
    def timing(self, name):
        start = time.monotonic()
        yield
        self.times[name].append(1000 * (time.monotonic() - start))

    def filled(self, text):
        return re.sub(r"\b[A-Z]{4,}\b", lambda it: str(self.words.get(it[0], it[0])), text)

    def start(self, line, stdout=subprocess.DEVNULL):
        endpoints = ",".join(node["grpc"] for node in self.cluster.nodes())
        variables = self.cluster.variables | {"DOLMEN_ENDPOINTS": endpoints, "DOLMEN_TOKEN": TOKEN}
        words = [servers.DOLMEN, *shlex.split(self.filled(line))]
        options = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(words, env=variables, cwd=self.cluster.directory, **options)

    def run(self, *lines, **words):
        self.words |= words
        for line in lines:
            with self.timing(line), self.start(line) as process:
                errors = process.stderr.read()
            # The made-up rows of the other tables are not all as Druid writes them.
            assert process.returncode == 0 or "the tables have" in errors, (line, errors)


def fill(watch, segments):
    cluster, random = watch.cluster, Random(0)
    url = cluster.hosts[0].url()
    data.fill(url, 0)
    rows = (data.row(BIG, number, True, random) for number in range(segments))
    small = (
        data.row(f"events{source}", number, True, random) for source in range(1, 50) for number in range(100)
    )
    for part in rows, small:
        with data.copy_file(part, cluster.directory) as file:
            data.copy(url, file)
    sql(url, shapes.other_rows(max(100, segments // 500)))
    hours = segments // data.PER_HOUR
    newest = f"{data.instant(hours - hours // 10)}/{data.instant(hours)}"
    watch.words["MARKED"] = cluster.json("segment", "mark-unused", "-d", BIG, "-i", newest)["revision"]
    watch.words["SEGMENT"] = data.row(BIG, 0, True, random).split()[0]

    usage.await_quiet(cluster)
    commands.write_files(cluster.directory)
    catalog = iceberg.connect(cluster, cluster.nodes()[0])
    catalog.create_namespace("lake")
    table = catalog.create_table("lake.events", iceberg.EVENTS)
    table.append(iceberg.events(1, 2))
    (cluster.directory / "ingestion.json").write_text(json.dumps(iceberg.task(table, "lake")))
    watch.run(
        "compaction settings --quiet-period 0", "compaction submit cascade.json", "backup start backup --wait"
    )
    eventually(lambda: cluster.json("compaction", "jobs"))
    usage.await_quiet(cluster)


def visit_pages(watch, rounds):
    with chromium() as browser, signed_in(browser, watch.cluster) as page:
        for address in commands.PAGES * rounds + commands.WORKING_PAGES:
            watch.times[f"#/{address}"].append(visit(page, watch.filled(address)))
            assert page.get_by_role("alert").count() == 0, page.get_by_role("alert").all_inner_texts()


def work_as_workers(watch):
    client = Client(watch.cluster)

    def call(name, **fields):
        watch.times.pop(name, None)
        with watch.timing(name):
            return client.call(name, **fields)

    def lease(name, datasource):
        return eventually(lambda: (it := call(name, worker="w", datasource=datasource)).token and it, 120)

    job = lease("LeaseJob", BIG)
    call("RenewLease", job_id=job.job.id, token=job.token)
    output = json.dumps(segment(1, BIG, interval=job.job.interval, version=job.version)).encode()
    call("CompleteJob", job_id=job.job.id, token=job.token, segments=[{"payload": output}])
    job = lease("LeaseJob", BIG)
    call("FailJob", job_id=job.job.id, token=job.token, cause="a trial")
    token = lease("LeaseIngestion", "lake").token
    call("RenewIngestion", datasource="lake", token=token)
    call("FailIngestion", datasource="lake", token=token, cause="a trial")
    call("CompleteIngestion", datasource="lake", token=lease("LeaseIngestion", "lake").token)


def follow_and_interrupt(watch):
    after = watch.cluster.json("config", "set", "7", "-", stdin="{}")["revision"] - 1
    with watch.timing("table watch"), watch.start(f"table watch --after {after}", subprocess.PIPE) as process:
        assert process.stdout.readline()
        process.kill()
    with closing(connect(watch.cluster.hosts[0].url())) as connection:
        connection.execute("BEGIN; UPDATE druid_config SET payload = '[]' WHERE name = '7'")
        watch.run("transaction end OPEN --yes", OPEN=watch.cluster.json("transaction", "list")[0]["id"])


def change_members(watch):
    """The store is copied to each new node. In the end two nodes of three are lost."""
    first, second, third, fourth, *_ = watch.cluster.hosts
    first.stop()
    with watch.timing("serve"):
        first.start()
        watch.cluster.await_all()
    watch.run("cluster add SECOND", SECOND=second.start().grpc)
    watch.cluster.run("cluster", "add", third.start().grpc)
    watch.run("cluster replace 3 FOURTH --yes", FOURTH=fourth.start().grpc)
    third.kill()
    watch.run("cluster transfer-leader 2", "cluster prefer-zone here", "cluster remove 4 --yes")
    fourth.kill()
    second.wipe()
    third.wipe()
    eventually(lambda: not watch.cluster.json("cluster", "status", "--local")["leader"])
    second.start(), third.start()
    watch.run("cluster rebuild --yes")


def measure(options, segments):
    """Returns the samples of each command, call and page, and the node's peak memory."""
    with fleet(0, ["--zone", "here"], options.dir) as cluster:
        watch = Stopwatch(cluster)
        cluster.flags += ["--iceberg-warehouse", cluster.directory / "warehouse"]
        cluster.hosts[0].start()
        watch.run("cluster init --new")
        fill(watch, segments)
        watch.run(*commands.SUMMARIES * options.rounds)
        visit_pages(watch, options.rounds)
        watch.run(*commands.WRITES, *commands.WORK)
        work_as_workers(watch)
        follow_and_interrupt(watch)
        usage.await_quiet(cluster)
        watch.run(*commands.LAST_WRITES)
        peak = usage.memory(cluster, "VmHWM")
        change_members(watch)
        for host in cluster.hosts:
            host.kill()
        with (
            watch.timing("dev --restore"),
            servers.dolmen(options.dir, ["--restore", cluster.directory / "backup"]),
        ):
            pass
    assert not commands.missing_from(watch.times), commands.missing_from(watch.times)
    return watch.times, peak


def run(options):
    few = options.segments // 100
    (small, _), (large, peak) = measure(options, few), measure(options, options.segments)
    print("\n### Commands, calls and pages, in ms\n")
    print(f"| Work | {few:,} segments | {options.segments:,} | Goal |\n|---|---|---|---|")
    summaries = {*commands.SUMMARIES, *(f"#/{address}" for address in commands.PAGES)}
    for name, samples in large.items():
        goal = f"under {SUMMARY_MS_MAX:,} {report.verdict(max(samples) < SUMMARY_MS_MAX)}"
        few_ms = report.number(median(small[name]))
        print(f"| `{name}` | {few_ms} | {report.spread(samples)} | {goal if name in summaries else ''} |")
    print(
        f"| Memory at its peak, MB | | {report.spread(peak)} | under 1,073 {report.verdict(peak[0] < 1073)} |"
    )
