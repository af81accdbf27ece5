"""Generates a Python client from proto/, and publishes and lists segments with it.

usage: python_client.py DOLMEN
"""

import json
import socket
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

import grpc
from grpc_tools import protoc

PROTO = Path(__file__).resolve().parent.parent / "proto"


def generate(directory):
    files = [str(path) for path in (PROTO / "dolmen" / "v1").glob("*.proto")]
    options = [f"-I{PROTO}", f"--python_out={directory}", f"--grpc_python_out={directory}"]
    assert protoc.main(["protoc", *options, *files]) == 0
    sys.path.insert(0, str(directory))


def is_free(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def exercise(cluster):
    common = import_module("dolmen.v1.common_pb2")
    messages = import_module("dolmen.v1.segments_pb2")
    services = import_module("dolmen.v1.segments_pb2_grpc")
    addresses = [node["grpc"].removeprefix("http://") for node in cluster["nodes"]]
    no_proxy = [("grpc.enable_http_proxy", 0)]
    nodes = [services.SegmentsStub(grpc.insecure_channel(address, no_proxy)) for address in addresses]
    token = [("authorization", f"Bearer {cluster['token']}")]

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
    try:
        nodes[2].PublishSegments(wrong, metadata=token)
    except grpc.RpcError as error:
        assert error.code() == grpc.StatusCode.INVALID_ARGUMENT
        assert ("dolmen-outcome", "not-happened") in error.trailing_metadata()
    else:
        raise AssertionError("a segment whose id and payload disagree was published")


def main():
    with tempfile.TemporaryDirectory() as directory:
        generate(directory)
        port = next(base for base in range(20000, 21000, 100) if all(map(is_free, range(base, base + 100))))
        data = Path(directory, "data")
        command = [sys.argv[1], "dev", "--dir", data, "--base-port", str(port)]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as dev:
            try:
                while not (data / "cluster.json").exists():
                    assert dev.poll() is None, "the cluster did not start"
                    time.sleep(0.1)
                exercise(json.loads((data / "cluster.json").read_text()))
            finally:
                dev.terminate()
    print("The generated Python client published and listed.")


if __name__ == "__main__":
    main()
