"""Keeps every core busy beside a cluster that takes writes, and fails at any election or error."""

import argparse
import os
import subprocess
import sys
import time
from contextlib import ExitStack

from fleet import fleet
from operations.support import flawless_load, metrics


def main():
    parser = argparse.ArgumentParser(prog="soak", description=__doc__)
    parser.add_argument("--minutes", type=int, default=60)
    parser.add_argument(
        "--spinners", type=int, default=2 * os.cpu_count(), help="processes that only burn CPU"
    )
    options = parser.parse_args()
    with fleet() as cluster, ExitStack() as stack:
        hosts = cluster.hosts[:3]
        term = metrics(cluster.leader())["term"]
        for _ in range(options.spinners):
            spinner = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(spinner.kill)
        with flawless_load([cluster.hosts[0].url()]):
            for minute in range(1, options.minutes + 1):
                time.sleep(60)
                terms = {metrics(host)["term"] for host in hosts}
                assert terms == {term}, f"the term has gone from {term} to {terms}"
                print(
                    f"{minute} minutes without an election, at a load of {os.getloadavg()[0]:.1f}", flush=True
                )


if __name__ == "__main__":
    main()
