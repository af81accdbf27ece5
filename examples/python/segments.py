"""Publishes a segment, and lists its datasource. gRPC compiles the files of proto/, which must be on PYTHONPATH."""

import json
import os
import uuid

import grpc

SEGMENT = {
    "dataSource": "example",
    "interval": "2024-01-01T00:00:00.000Z/2024-01-02T00:00:00.000Z",
    "version": "python",
    "loadSpec": {"type": "local", "path": "/deep/example/index.zip"},
    "size": 1000,
    "shardSpec": {"type": "numbered", "partitionNum": 0, "partitions": 1},
}
ANOTHER_NODE_MAY_SERVE = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.UNKNOWN,
    grpc.StatusCode.DEADLINE_EXCEEDED,
)


def main() -> None:
    messages, services = grpc.protos_and_services("dolmen/v1/segments.proto")
    token = [("authorization", f"Bearer {os.environ['DOLMEN_TOKEN']}")]
    # With the same id, the request happens once however many nodes it is sent to.
    request = messages.PublishSegmentsRequest(
        segments=[{"payload": json.dumps(SEGMENT).encode()}], request_id={"id": str(uuid.uuid4())}
    )
    for endpoint in os.environ["DOLMEN_ENDPOINTS"].split(","):
        with grpc.insecure_channel(endpoint.removeprefix("http://")) as channel:
            node = services.SegmentsStub(channel)
            try:
                node.PublishSegments(request, metadata=token, timeout=10)
            except grpc.RpcError as error:
                if error.code() in ANOTHER_NODE_MAY_SERVE:
                    continue
                raise
            for page in node.ListSegments(messages.ListSegmentsRequest(datasource="example"), metadata=token):
                for segment in page.segments:
                    print(segment.id)
            return
    raise SystemExit("no node has answered, so the segment may or may not be published")


if __name__ == "__main__":
    main()
