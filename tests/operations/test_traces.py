"""OTLP traces. A small HTTP server stands in for a collector, and decodes with OpenTelemetry's own messages."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from fleet import TOKEN, fleet
from recovery.support import sql
from servers import assert_refused, command, eventually

TRACE, CALLER = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


@contextmanager
def collector():
    spans = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = ExportTraceServiceRequest.FromString(
                self.rfile.read(int(self.headers["Content-Length"]))
            )
            if self.path == "/v1/traces":
                spans.extend(
                    it
                    for source in request.resource_spans
                    for scope in source.scope_spans
                    for it in scope.spans
                )
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", spans
        server.shutdown()


def attributes(span):
    return {it.key: it.value.string_value or it.value.int_value for it in span.attributes}


def test_calls_and_transactions_are_traced_without_their_values():
    with collector() as (url, spans), fleet(1, ["--otlp-endpoint", url]) as cluster:
        host = cluster.hosts[0]
        sql(cluster, "CREATE TABLE t AS SELECT 'one' AS word")
        sql(cluster, "BEGIN; UPDATE t SET word = 'confidential'; COMMIT")
        [last] = cluster.json("history", "--table", "t", "--limit", 1)
        cluster.run("config", "set", "key", "-", stdin="confidential")
        with grpc.insecure_channel(host.grpc) as channel:
            headers = [("authorization", f"Bearer {TOKEN}"), ("traceparent", f"00-{TRACE}-{CALLER}-01")]
            channel.unary_unary("/dolmen.v1.Cluster/GetClusterStatus")(b"", metadata=headers)
        host.stop()

    def children(parent):
        return {it.name: it for it in spans if it.parent_span_id == parent.span_id}

    [commit] = [it for it in spans if attributes(it).get("revision") == last["revision"]]
    [transaction] = [it for it in spans if it.span_id == commit.parent_span_id]
    assert attributes(transaction).items() >= {"user": "druid", "interface": "sql", "tables": "t"}.items()
    assert children(transaction).keys() == {"barrier", "lock", "commit"}
    [call] = [it for it in spans if it.name.endswith("/SetConfig")]
    assert "transaction" in children(call)
    assert [it.parent_span_id.hex() for it in spans if it.trace_id.hex() == TRACE] == [CALLER]
    assert "confidential" not in str(spans) and TOKEN not in str(spans)


def test_a_collector_that_is_down_is_logged_and_holds_nothing_up():
    with collector() as (url, _):
        pass
    with fleet(1, ["--otlp-endpoint", url], OTEL_BSP_SCHEDULE_DELAY="100") as cluster:
        sql(cluster, "CREATE TABLE t AS SELECT 1 AS n")
        eventually(lambda: "ExportError" in cluster.hosts[0].log.read_text())
        assert sql(cluster, "UPDATE t SET n = 2") == 1


def test_an_endpoint_that_is_not_plain_http_is_refused():
    for url in "localhost:4318", "http://user:password@127.0.0.1:4318":
        assert_refused(command("serve", "--otlp-endpoint", url), "must be like http://HOST:4318")
