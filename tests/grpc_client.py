"""Generates a Python client from proto/."""

import sys

from grpc_tools import protoc

from servers import ROOT

PROTO = ROOT / "proto"


def generate(directory):
    files = [str(path) for path in (PROTO / "dolmen" / "v1").glob("*.proto")]
    options = [f"-I{PROTO}", f"--python_out={directory}", f"--grpc_python_out={directory}"]
    assert protoc.main(["protoc", *options, *files]) == 0
    sys.path.insert(0, str(directory))
