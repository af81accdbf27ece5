"""Clients that are generated from proto/, and the examples."""

import json
import sys
from importlib import import_module

import grpc
import pytest

import servers
from grpc_client import PROTO, generate


def test_a_generated_client_publishes_and_lists(cluster, urls, tmp_path):
    generate(tmp_path)
    common = import_module("dolmen.v1.common_pb2")
    messages = import_module("dolmen.v1.segments_pb2")
    services = import_module("dolmen.v1.segments_pb2_grpc")
    addresses = [node["grpc"].removeprefix("http://") for node in cluster.nodes()]
    no_proxy = [("grpc.enable_http_proxy", 0)]
    nodes = [services.SegmentsStub(grpc.insecure_channel(address, no_proxy)) for address in addresses]
    token = [("authorization", f"Bearer {cluster.description()['token']}")]

    segment = {
        "dataSource": "orders",
        "interval": "2020-01-01T00:00:00.000Z/2020-01-02T00:00:00.000Z",
        "version": "v1",
        "loadSpec": {"type": "local", "path": "/deep/orders/0"},
        "shardSpec": {"type": "numbered", "partitionNum": 0, "partitions": 1},
        "size": 1000,
    }
    payload = json.dumps(segment, indent=1).encode()
    request = messages.PublishSegmentsRequest(
        segments=[messages.NewSegment(payload=payload)], request_id=common.RequestId(id="first")
    )
    published = nodes[0].PublishSegments(request, metadata=token)
    assert published.inserted == ["orders_2020-01-01T00:00:00.000Z_2020-01-02T00:00:00.000Z_v1"]
    assert nodes[1].PublishSegments(request, metadata=token) == published

    for node in nodes:
        pages = node.ListSegments(messages.ListSegmentsRequest(datasource="orders"), metadata=token)
        listed = [(segment.id, segment.payload) for page in pages for segment in page.segments]
        assert listed == [(published.inserted[0], payload)]

    wrong = messages.PublishSegmentsRequest(segments=[messages.NewSegment(id="other", payload=payload)])
    with pytest.raises(grpc.RpcError) as refused:
        nodes[2].PublishSegments(wrong, metadata=token)
    assert refused.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert ("dolmen-outcome", "not-happened") in refused.value.trailing_metadata()


@pytest.mark.parametrize(
    ("language", "line"),
    [
        ("python", [sys.executable, servers.ROOT / "examples/python/segments.py"]),
        ("rust", [servers.DOLMEN.with_name("examples") / "segments"]),
    ],
)
def test_an_example_gets_past_a_dead_node(cluster, urls, language, line):
    assert cluster.run_example(line, PYTHONPATH=str(PROTO)).endswith(f"_{language}\n")
