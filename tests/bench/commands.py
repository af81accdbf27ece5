"""The commands and pages that the benchmark of them runs, and the files that those read."""

import json
from pathlib import Path

from console.screenshots import cascade
from manual.reference import leaves
from recovery.support import segment

from . import data

BIG = "events0"
DAY = "2000-01-20"
HOUR = f"{data.instant(900)}/{data.instant(901)}"


def lines(text):
    return [line.strip() for line in text.replace("\n", ";").split(";")]


# MARKED stands for the revision of a commit that marked a tenth of the segments unused, and SEGMENT for one's id.
SUMMARIES = lines(
    f"""cluster status; table list; user list; user whoami; transaction list; druid-config; segment datasources
    segment datasources --count; segment timeline {BIG}; segment timeline {BIG} -i {DAY}; segment list -d {BIG} -i {DAY} --all
    segment list --limit 100; segment get SEGMENT; segment schemas; segment states; pending list -d events7; pending upgrades
    offsets list; rule list; rule history events7; rule match -d {BIG} -i {DAY}; config list; config get 7; task list
    task list --finished --limit 100; task get t7; task logs t7; lock list; supervisor list; supervisor history events7 --limit 10
    audit list --limit 100; catalog list; history; history --deletes; history --rows; history -d {BIG}; history -d events7
    compaction list; compaction jobs; compaction progress {BIG}; compaction settings; compaction template list
    iceberg tables; iceberg resolve ingestion.json; iceberg ingestion list; storage scans; path store list; backup list
    table rows druid_segments --limit 100; segment mark-unused -d {BIG} -i {DAY} --dry-run
    prune tasks --older-than 30d --dry-run; completions bash"""
)

# Each of these is run once, in this order.
WRITES = lines(
    f"""certs node1.example.com; user add oncall --role read-only; user set-role oncall admin; user rotate oncall --yes
    user remove oncall --yes; segment publish published.json; pending allocate {BIG} {HOUR} --sequence s --allocator a
    segment append appended.json --allocator a; segment replace replacing.json --task r; pending delete-upgrades r
    pending delete {BIG} --allocator t7; segment mark-unused -d {BIG} -i {HOUR} --yes; segment mark-used -d {BIG} -i {HOUR}
    segment delete -d {BIG} -i {HOUR} --yes; segment put-state {BIG} f00d empty.json
    offsets swap {BIG} start.json end.json; offsets reset {BIG} start.json --yes; offsets delete {BIG} --yes
    rule set {BIG} rules.json --yes; config set 7 rules.json; task insert task.json; task update t --status status.json
    task add-log t empty.json; lock add t empty.json; lock delete 1; supervisor put kafka supervisor.json
    supervisor terminate kafka --yes; audit add kafka {BIG} note; catalog create druid {BIG}
    catalog update druid {BIG} --properties empty.json; catalog delete druid {BIG} --yes
    compaction template put daily template.json; compaction template get daily; compaction template delete daily
    iceberg ingestion submit ingestion.json; iceberg ingestion suspend lake; iceberg ingestion resume lake
    path store create lake; path store set-capacity lake --read-capacity 1000; path put s3://b/a/x s3://b/a/y --store lake
    path put s3://b/c/x --listing-of s3://b/c --store lake; path get s3://b/a/x --store lake; path list s3://b/a --store lake
    path list s3://b/a --recursive --store lake; path move s3://b/a s3://b/d --store lake; path forget s3://b/d/x --store lake
    path delete s3://b/d/y --store lake; path prune --older-than now --store lake --yes; path store destroy lake --yes
    storage scan deep; storage scan deep --every 6h; table set-names druid"""
)

# These read or write every row that they are asked about.
WORK = lines(
    f"""segment list; segment list -d {BIG} --visible; compaction plan --spec cascade.json; compaction explain {BIG}
    sql 'SELECT datasource, count(*) FROM druid_segments WHERE used GROUP BY 1'; doctor; export dump.sql
    import dump.sql --verify; segment relocate --from s3://deep --to s3://lake --dry-run; storage check deep --record
    storage usage deep; storage delete-orphans deep --dry-run; undo MARKED --dry-run; undo MARKED --yes; backup create
    backup verify; restore backup --data-dir restored"""
)

LAST_WRITES = lines(
    f"""compaction suspend {BIG}; compaction resume {BIG}; compaction terminate {BIG} --yes
    iceberg ingestion terminate lake --yes; backup stop --yes"""
)

PAGES = [
    *("cluster", "datasources", "compaction", "history", "rules", "tasks", "iceberg", "storage", "sql"),
    *(f"{page}?datasource={BIG}" for page in ("datasources", "compaction", "history", "rules", "tasks")),
    f"datasources?datasource={BIG}&interval={DAY}/P7D",
    "history?revision=MARKED",
    "tasks?id=t7",
]
WORKING_PAGES = [f"compaction?datasource={BIG}&view=spec"]


def offsets(offset):
    partitions = {"type": "end", "stream": "s", "partitionSequenceNumberMap": {"0": offset}}
    return {"type": "kafka", "partitions": partitions}


def write_files(directory):
    def of_hour(partition, version):
        path = Path(directory, "deep", BIG, version, str(partition), "index.zip")
        path.parent.mkdir(parents=True)
        path.write_bytes(bytes(1000))
        load_spec = {"type": "local", "path": str(path)}
        return segment(1, BIG, partition, interval=HOUR, version=version, loadSpec=load_spec)

    files = {
        "published": [of_hour(it, "2030") for it in range(10)],
        "appended": of_hour(10, "2030"),
        "replacing": of_hour(0, "2031"),
        "empty": {},
        "start": offsets(0),
        "end": offsets(10),
        "rules": [{"type": "loadByPeriod", "period": "P100Y"}, {"type": "dropForever"}],
        "task": {"type": "noop", "id": "t", "dataSource": BIG, "context": {"notes": "x" * 100_000}},
        "status": {"id": "t", "status": "SUCCESS"},
        "supervisor": {"type": "kafka", "spec": {"dataSchema": {"dataSource": BIG}}},
        "template": {
            "type": "compactInline",
            "targetState": {"granularitySpec": {"segmentGranularity": "DAY"}},
        },
        "cascade": json.loads(cascade(dataSource=BIG)),
    }
    for name, content in files.items():
        Path(directory, f"{name}.json").write_text(json.dumps(content))


def missing_from(timed):
    """Returns the commands that none of some lines runs."""
    verbs = {verb for line in timed for verb in (" ".join(line.split()[:count]) for count in (1, 2, 3))}
    return [name for words, _ in leaves() if (name := " ".join(words)) not in verbs]
