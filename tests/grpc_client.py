"""Generates a Python client from proto/."""

import functools
import sys
import tempfile
import time
from importlib import import_module

import grpc
from google.protobuf import message_factory
from grpc_tools import protoc

from servers import ROOT

PROTO = ROOT / "proto"


def generate(directory):
    files = [str(path) for path in (PROTO / "dolmen" / "v1").glob("*.proto")]
    options = [f"-I{PROTO}", f"--python_out={directory}", f"--grpc_python_out={directory}"]
    assert protoc.main(["protoc", *options, *files]) == 0
    sys.path.insert(0, str(directory))


@functools.cache
def methods():
    with tempfile.TemporaryDirectory() as directory:
        generate(directory)
        files = [import_module(f"dolmen.v1.{path.stem}_pb2") for path in PROTO.glob("dolmen/v1/*.proto")]
    services = [service for file in files for service in file.DESCRIPTOR.services_by_name.values()]
    return {method.name: method for service in services for method in service.methods}


class Client:
    """Calls any method by its name, with the request's fields as keywords."""

    def __init__(self, cluster, token=None):
        options = [("grpc.enable_http_proxy", 0), ("grpc.max_reconnect_backoff_ms", 200)]
        self.channels = [
            grpc.insecure_channel(node["grpc"].removeprefix("http://"), options) for node in cluster.roles()
        ]
        self.metadata = [("authorization", f"Bearer {token or cluster.description()['token']}")]

    def call(self, name, node=0, **fields):
        method, channel = methods()[name], self.channels[node % len(self.channels)]
        request, response = map(message_factory.GetMessageClass, (method.input_type, method.output_type))
        kind = channel.unary_stream if method.server_streaming else channel.unary_unary
        send = kind(
            f"/{method.containing_service.full_name}/{name}", request.SerializeToString, response.FromString
        )
        return send(request(**fields), metadata=self.metadata)

    def list(self, name, **fields):
        pages = self.call(name, **fields)
        return [item for page in pages for item in getattr(page, page.DESCRIPTOR.fields[0].name)]

    def insist(self, name, **fields):
        """Tries node after node. A write needs a request id."""
        for node in range(600):
            try:
                return self.call(name, node, **fields)
            except grpc.RpcError as error:
                if error.code() not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.UNKNOWN):
                    raise
                time.sleep(0.1)
        raise AssertionError("no node answers")
