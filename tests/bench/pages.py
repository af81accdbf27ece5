"""Every command and console page that reads, with a million segments in one datasource and 49 small ones beside it."""

import shlex
import subprocess
import tempfile
from pathlib import Path
from random import Random

import servers
from console.screenshots import cascade
from console.support import chromium, signed_in, visit
from recovery.support import sql

from . import data, report, shapes, usage

BIG = "events0"
DAY = "2005-06-01"

SUMMARIES = f"""cluster status; table list; user list; user whoami; transaction list; druid-config; segment datasources
    segment datasources --count; segment timeline {BIG}; segment timeline {BIG} -i {DAY}; segment list -d {BIG} -i {DAY}
    segment list --limit 100; segment schemas; segment states; pending list -d events7; pending upgrades; offsets list
    rule list; rule history events7; rule match -d {BIG} -i {DAY}; config list; task list; task list --finished --limit 100
    lock list; supervisor list; audit list --limit 100; catalog list; history; history --deletes; history --rows
    compaction list; compaction jobs; compaction progress {BIG}; compaction settings; compaction template list
    iceberg tables; iceberg ingestion list; storage scans; path store list; backup list; table rows druid_segments --limit 100
    segment mark-unused -d {BIG} -i {DAY} --dry-run; prune tasks --older-than 30d --dry-run; completions bash"""

# These read or write every row that they are asked about.
WORK = f"""segment list; segment list -d {BIG} --visible; compaction plan --spec cascade.json; compaction explain {BIG}
    history -d {BIG}; sql 'SELECT datasource, count(*) FROM druid_segments WHERE used GROUP BY 1'; doctor; export
    segment relocate --from s3://deep --to s3://lake --dry-run; undo MARKED --dry-run; backup create; backup verify"""

PAGES = [
    *("cluster", "datasources", "compaction", "history", "rules", "tasks", "iceberg", "storage", "sql"),
    *(f"{page}?datasource={BIG}" for page in ("datasources", "compaction", "rules", "tasks")),
    f"datasources?datasource={BIG}&interval={DAY}/P7D",
    "history?revision=MARKED",
    "tasks?id=t7",
]
WORKING_PAGES = [f"compaction?datasource={BIG}&view=spec", f"history?datasource={BIG}"]


def fill(cluster, options, directory):
    """Returns the revision of a commit that marks a tenth of the segments unused."""
    url, random = cluster.nodes()[0]["sql"], Random(0)
    data.fill(url, 0)
    rows = (data.row(BIG, number, True, random) for number in range(options.segments))
    small = (
        data.row(f"events{source}", number, True, random) for source in range(1, 50) for number in range(100)
    )
    for part in rows, small:
        with data.copy_file(part, options.dir) as file:
            data.copy(url, file)
    sql(url, shapes.other_rows(2000))
    oldest = f"{data.instant(0)}/{data.instant(options.segments // 10 // data.PER_HOUR)}"
    marked = cluster.json("segment", "mark-unused", "-d", BIG, "-i", oldest)["revision"]
    (spec := Path(directory, "cascade.json")).write_text(cascade(dataSource=BIG))
    cluster.run("compaction", "submit", spec)
    cluster.run("backup", "start", f"{directory}/backup", "--wait")
    usage.await_quiet(cluster)
    return str(marked)


def run(options):
    report.heading(
        f"Commands and pages, on one node with {options.segments:,} segments in one datasource, in ms"
    )
    with (
        servers.dolmen(options.dir, ["--nodes", 1]) as cluster,
        tempfile.TemporaryDirectory(dir=options.dir) as directory,
    ):
        marked = fill(cluster, options, directory)
        variables = {
            "DOLMEN_ENDPOINTS": cluster.nodes()[0]["grpc"],
            "DOLMEN_TOKEN": cluster.description()["token"],
        }

        def command(line):
            words = [servers.DOLMEN, *shlex.split(line.replace("MARKED", marked))]
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
            result = subprocess.run(words, env=variables, cwd=directory, check=False, **quiet)
            # The made-up rows of the other tables are not all as Druid writes them.
            assert result.returncode == 0 or "the tables have" in result.stderr, (line, result.stderr)

        for lines, rounds, limit in (SUMMARIES, options.rounds, 1000), (WORK, 1, None):
            for line in map(str.strip, lines.replace("\n", ";").split(";")):
                report.figure(f"`{line}`", [1000 * report.timed(command, line) for _ in range(rounds)], limit)
        with chromium() as browser, signed_in(browser, cluster) as page:
            for addresses, rounds, limit in (PAGES, options.rounds, 1000), (WORKING_PAGES, 1, None):
                for address in addresses:
                    report.figure(
                        f"Page `{address}`",
                        [visit(page, address.replace("MARKED", marked)) for _ in range(rounds)],
                        limit,
                    )
                    assert page.get_by_role("alert").count() == 0, page.get_by_role("alert").all_inner_texts()
        report.figure("Memory at its peak, MB", usage.memory(cluster, "VmHWM"), 1073)
