"""Prints the table of docs/performance.md. The servers take turns, and each figure is a median with its range."""

import argparse

from . import deep, etcd, lake, large, pages, scale, writes

PARTS = {
    "writes": writes.run,
    "distant": writes.run_distant,
    "etcd": etcd.run,
    "failover": etcd.run_failover,
    "large": large.run,
    "reclaim": large.run_reclaim,
    "scale": scale.run,
    "pages": pages.run,
    "iceberg": lake.run,
    "storage": deep.run,
}

parser = argparse.ArgumentParser(prog="bench", description=__doc__)
parser.add_argument("parts", nargs="*", choices=PARTS, help="only these")
parser.add_argument("--dir", help="a directory on the disk to measure")
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--seconds", type=int, default=4, help="how long a round of 64 clients lasts")
parser.add_argument("--segments", type=int, default=1_000_000, help="scales the large stores")
options = parser.parse_args()
for part in options.parts or PARTS:
    PARTS[part](options)
