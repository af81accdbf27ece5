"""The console, as operators use it."""

import json
import os
import re
import signal
from urllib.parse import quote

import pytest
import requests
from playwright.sync_api import expect

import servers
from iceberg.support import EVENTS, connect, events
from recovery.support import SAMPLE, contents, publish, segment, sql

from .support import PAGES, button, chromium, sign_in, signed_in, tab, visit

MARKUP = "<img src=x onerror=alert(1)>&amp;\"'#?"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def cluster():
    with servers.dolmen() as cluster:
        cluster.run("import", SAMPLE)
        yield cluster


def test_a_mistaken_delete_is_found_and_undone_through_failovers(browser, cluster):
    def rows():
        return contents(cluster, without=["used_status_last_updated"])["druid_segments"]

    before, leader = rows(), cluster.roles()[0]
    with tab(browser, cluster, leader) as page:
        page.get_by_label("Token").fill("not-the-token-of-anyone")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("not valid")
        sign_in(page, cluster.description()["token"])
        expect(page.get_by_text(f"Through node {leader['id']}")).to_be_visible()
        expect(page.get_by_text("There is no backup")).to_be_visible()

        deleted = sql(cluster, "DELETE FROM druid_segments WHERE datasource = 'events'")
        sql(cluster, "INSERT INTO druid_config VALUES ('later', '{}')")
        page.get_by_role("link", name="History").click()
        page.get_by_label("Only deletes").check()
        button(page, "Search").click()
        expect(page.get_by_text("inserted")).to_have_count(0)
        page.get_by_role("row").filter(has_text=f"{deleted} deleted").get_by_role("link").click()
        page.locator("summary").first.click()
        expect(page.get_by_role("row").filter(has_text="payload.dataSource")).to_contain_text('"events"')
        button(page, "Undo this commit…").click()
        expect(button(page, f"Change {deleted} rows")).to_be_visible()
        assert rows() != before

        # The node that served the page leads, and freezes between the preview and the undo.
        with cluster.paused(leader):
            page.get_by_label("Why, for the audit trail").fill("a slip")
            page.keyboard.press("Enter")
            expect(page.get_by_text(f"Changed {deleted} rows")).to_be_visible()
            page.keyboard.press("Escape")
            page.get_by_role("link", name="Cluster").click()
            expect(page.get_by_role("row").filter(has_text="unreachable")).to_have_count(1)
            expect(page.get_by_text(f"Node {leader['id']}, at")).to_be_visible()
        cluster.await_all()
        assert rows() == before
        assert [it["comment"] for it in cluster.json("audit", "list")].count("a slip") == 1

        os.kill(cluster.roles()[0]["pid"], signal.SIGKILL)
        page.get_by_role("link", name="Datasources").click()
        page.get_by_role("link", name="events", exact=True).click()
        expect(page.get_by_text("used segments, and")).to_be_visible()
    cluster.await_all()


def test_a_node_without_a_majority_says_so_first(browser, cluster):
    with signed_in(browser, cluster) as page:
        expect(page.get_by_text("3 of 3")).to_be_visible()
        with cluster.paused(*cluster.nodes()[1:]):
            expect(page.locator(".notice", has_text="knows of no leader")).to_be_visible()
        expect(page.get_by_text("3 of 3")).to_be_visible()
    cluster.await_all()


def test_names_and_payloads_are_text_on_every_page(browser, cluster, tmp_path):
    name = MARKUP
    publish(cluster, segment(1, name, loadSpec={"type": "local", "path": f"{tmp_path}/gone/index.zip"}))
    cluster.run(
        "rule", "set", name, "-", stdin=json.dumps([{"type": "loadForever", "tieredReplicants": {name: 1}}])
    )
    cluster.run("task", "insert", "-", stdin=json.dumps({"id": name, "type": name, "dataSource": name}))
    cluster.run("compaction", "submit", "-", stdin=json.dumps({"type": "inline", "dataSource": name}))
    cluster.refuses("without files", "storage", "check", tmp_path, "--record")
    catalog = connect(cluster, cluster.nodes()[0])
    catalog.create_namespace("lake")
    catalog.create_table("lake.clicks", EVENTS, properties={"note": name}).append(events(1, 2, 3))
    table = catalog.load_table("lake.clicks")
    with signed_in(browser, cluster) as page:
        own = [
            f"{it}?datasource={quote(name)}"
            for it in ("datasources", "compaction", "rules", "tasks", "history")
        ]
        for address in (
            "datasources",
            "compaction",
            "history",
            "rules",
            "tasks",
            f"tasks?id={quote(name)}",
            *own,
        ):
            visit(page, address)
            assert name in page.locator("main").inner_text(), address
            assert page.locator("main img, [role=alert]").count() == 0, address
        visit(page, "storage")
        page.get_by_text("Segments whose files are missing").click()
        expect(page.locator("pre")).to_contain_text(name)
        visit(page, "iceberg")
        button(page, "clicks").click()
        expect(page.get_by_role("cell", name=str(table.current_snapshot().snapshot_id))).to_be_visible()
        page.get_by_text("All of its metadata").click()
        expect(page.locator("dialog pre")).to_contain_text("<img src=x")


def test_a_spec_is_previewed_as_it_is_typed_and_its_skips_are_explained(browser, cluster):
    publish(
        cluster,
        *(segment(day, "shop") for day in (1, 2, 3)),
        segment(4, "shop", interval="2020-02-01/2020-02-02"),
    )
    with signed_in(browser, cluster) as page:
        visit(page, "compaction?datasource=shop&view=spec")
        preview, text = page.get_by_role("region", name="Preview"), page.get_by_label("Spec")
        expect(preview.get_by_role("heading", name="2 jobs")).to_be_visible()
        spec = json.loads(text.input_value())
        text.fill(json.dumps(spec | {"defaultSegmentGranularity": "FORTNIGHT"}))
        expect(preview.get_by_role("alert")).to_contain_text("efaultSegmentGranularity")
        expect(button(page, "Submit…")).to_have_count(0)
        text.fill(json.dumps(spec | {"inputSegmentSizeBytes": 2500, "taskContext": {"share": 1.0}}))
        expect(preview.get_by_role("heading", name="1 job")).to_be_visible()
        visit(page, "history")
        visit(page, "compaction?datasource=shop&view=spec")
        assert "2500" in text.input_value()
        assert "shop" not in cluster.run("compaction", "list")

        button(page, "Submit…").click()
        button(page, "Submit").click()
        page.get_by_role("link", name="See its progress.").click()
        expect(page.get_by_role("region", name="Skipped")).to_contain_text(
            "3000 bytes exceed the limit of 2500"
        )
        expect(page.get_by_role("region", name="Jobs")).to_contain_text("2020-02-01 to 2020-03-01")
        visit(page, "compaction?datasource=shop&view=spec")
        assert '"share": 1.0' in text.input_value()
        visit(page, "datasources?datasource=shop")
        expect(page.locator(".legend li")).to_have_text(["waiting", "skipped"])

        cluster.run("segment", "mark-unused", "--datasource", "shop", "--interval", "2020-01-03")
        visit(page, "compaction?datasource=shop")
        expect(page.get_by_text("Nothing is skipped.")).to_be_visible()


def test_the_keyboard_reaches_each_page_and_zooms_the_timeline(browser, cluster):
    publish(cluster, *(segment(day, "daily") for day in range(1, 29)))
    with signed_in(browser, cluster) as page:
        for number, name in enumerate(PAGES, 1):
            page.keyboard.press(str(number))
            expect(page).to_have_title(f"{name} · Dolmen")
        visit(page, "datasources?datasource=daily")
        expect(page.locator(".readout")).to_contain_text("2020-01-01 to 2020-01-29: 28 used segments")
        for key in [*["Tab"] * 5, "Home", "+"]:
            page.keyboard.press(key)
        expect(page.locator(".readout")).to_contain_text(re.compile(r": 1[45] used segments"))
        expect(page).to_have_url(re.compile("interval=2020-01-01"))
        page.keyboard.press("Enter")
        expect(page.get_by_role("button", name=re.compile("^daily_"))).to_have_text(
            [re.compile("daily_2020-01-01")]
        )


def test_a_role_holds_in_the_console_and_its_sql_never_writes(browser, cluster):
    token = cluster.json("user", "add", "viewer", "--role", "read-only")["token"]
    revision = cluster.json("history", "--table", "druid_segments")[0]["revision"]
    with tab(browser, cluster) as page:
        sign_in(page, token)
        visit(page, f"history?revision={revision}")
        expect(button(page, "Undo this commit… (needs admin)")).to_be_disabled()
        visit(page, "sql")
        page.get_by_label("Query").fill(
            "SELECT '<b>' AS \"#\", NULL, has_table_privilege('druid_segments', 'INSERT')"
        )
        page.keyboard.press("Control+Enter")
        expect(page.get_by_role("cell")).to_have_text(["<b>", "NULL", "f"])

        def status(method, body, token=token):
            url = f"{cluster.nodes()[0]['http']}/api/{method}"
            return requests.post(
                url, body, headers={"Authorization": f"Bearer {token}"}, timeout=60
            ).status_code

        assert status("Undo", json.dumps({"commit": revision, "apply": True})) == 403
        assert [status("ListTables", "{}", "wrong"), status("Nothing", "{}"), status("ListTables", "[")] == [
            401,
            404,
            400,
        ]
        cluster.run("user", "remove", "viewer")
        expect(page.get_by_role("alert")).to_contain_text("no longer valid")

    before = contents(cluster)
    for statement in [
        "DELETE FROM druid_segments",
        "SELECT 1; DELETE FROM druid_segments",
        "WITH gone AS (DELETE FROM druid_segments RETURNING 1) SELECT count(*) FROM gone",
        "EXPLAIN ANALYZE DELETE FROM druid_segments",
        "SELECT * INTO copied FROM druid_segments",
        "SELECT * FROM druid_segments FOR UPDATE",
        "SELECT set_config('transaction_read_only', 'off', true), setval('druid_audit_id_seq', 1)",
    ]:
        assert cluster.attempt("sql", statement).returncode == 1, statement
    assert contents(cluster) == before
