import itertools
import ssl
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from fleet import TOKEN
from recovery.support import sql
from sql.outcomes import connect


@contextmanager
def flawless_load(urls):
    """Writes and reads back through each URL. Any error fails the test, and so does a row that is lost."""
    sql(urls[0], "CREATE TABLE IF NOT EXISTS load (id bigint PRIMARY KEY)")
    [(before, highest)] = sql(urls[0], "SELECT count(*), coalesce(max(id), 0) FROM load")
    ids, stop = itertools.count(highest + 1), threading.Event()

    def write(url):
        written = 0
        with connect(url) as connection:
            while not stop.wait(0.01):
                with connection.transaction():
                    connection.execute("INSERT INTO load VALUES (%s)", [id := next(ids)])
                assert connection.execute("SELECT id FROM load WHERE id = %s", [id]).fetchall() == [(id,)]
                written += 1
        return written

    with ThreadPoolExecutor(len(urls)) as pool:
        writers = [pool.submit(write, url) for url in urls]
        try:
            yield
        finally:
            stop.set()
    written = [writer.result() for writer in writers]
    assert all(written) and sql(urls[0], "SELECT count(*) FROM load") == [(before + sum(written),)]


def metrics_page(host, token=TOKEN, authority=None):
    url = f"{'https' if authority else 'http'}://{host.http}/metrics"
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"})
    with urllib.request.urlopen(
        request, context=authority and ssl.create_default_context(cafile=authority)
    ) as response:
        return response.read().decode()


def metrics(host, **options):
    samples = (
        line.rsplit(" ", 1) for line in metrics_page(host, **options).splitlines() if not line.startswith("#")
    )
    return {name.removeprefix("dolmen_"): float(value) for name, value in samples}
