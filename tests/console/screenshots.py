"""Takes the manual's pictures, of a cluster with made-up segments that is taking writes."""

import json
import tempfile
from datetime import UTC, datetime, timedelta
from random import Random

import servers
from bench import data
from recovery.support import load, publish, segment

from .support import chromium, signed_in, visit

IMAGES = servers.ROOT / "docs/images"
TIERS = {"P14D": "HOUR", "P120D": "DAY", "PT0S": "MONTH"}


def cascade(**fields):
    def rule(period, granularity):
        state = {"granularitySpec": {"segmentGranularity": granularity}}
        return {"period": period, "template": {"type": "compactInline", "targetState": state}}

    return json.dumps(
        {"type": "compactCascade", "dataSource": "orders", "rules": [rule(*it) for it in TIERS.items()]}
        | fields
    )


def fill(cluster):
    """Gives `orders` growing daily segments. The oldest months have been compacted."""
    random, today = Random(1), datetime.now(UTC).date()
    days = [today - timedelta(days=age) for age in range(330, 0, -1)]
    segments = [
        segment(
            1,
            "orders",
            partition,
            interval=f"{day}/{day + timedelta(days=1)}",
            size=random.randrange(10**8, 10**9),
        )
        for number, day in enumerate(days)
        for partition in range(4 + number // 16 + random.randrange(4) + 5 * (day.weekday() > 4))
    ]
    data.fill(cluster.nodes()[0]["sql"], 2000)
    publish(cluster, *segments)
    plan = cluster.json("compaction", "plan", "--spec", "-", stdin=cascade())
    for job in sorted(plan["jobs"], key=lambda job: job["interval"])[:4]:
        state = {"partitionsSpec": {"type": "dynamic"}, "granularitySpec": {"segmentGranularity": "MONTH"}}
        fields = {"interval": job["interval"], "version": "2099", "lastCompactionState": state}
        publish(cluster, *(segment(1, "orders", partition, **fields) for partition in range(4)))
        cluster.run("segment", "mark-unused", *job["segments"])
    cluster.run("compaction", "submit", "-", stdin=cascade())


def main():
    IMAGES.mkdir(exist_ok=True)
    with servers.dolmen() as cluster, chromium() as browser, tempfile.TemporaryDirectory() as backup:
        fill(cluster)
        cluster.run("backup", "start", backup, "--wait")
        with load(cluster), signed_in(browser, cluster, viewport={"width": 1200, "height": 720}) as page:
            page.wait_for_timeout(120_000)
            for scheme, name in ("dark", "cluster-dark"), ("light", "cluster"):
                page.emulate_media(color_scheme=scheme)
                page.screenshot(path=IMAGES / f"{name}.png")
            page.set_viewport_size({"width": 1200, "height": 640})
            visit(page, "datasources?datasource=orders")
            page.screenshot(path=IMAGES / "timeline.png")


if __name__ == "__main__":
    main()
