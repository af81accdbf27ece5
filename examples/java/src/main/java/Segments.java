import com.google.protobuf.ByteString;
import dolmen.v1.ListSegmentsRequest;
import dolmen.v1.NewSegment;
import dolmen.v1.PublishSegmentsRequest;
import dolmen.v1.RequestId;
import dolmen.v1.SegmentsGrpc;
import io.grpc.ManagedChannelBuilder;
import io.grpc.Metadata;
import io.grpc.Status.Code;
import io.grpc.StatusRuntimeException;
import io.grpc.stub.MetadataUtils;
import java.time.Duration;
import java.util.Set;
import java.util.UUID;

/** Publishes a segment, and lists its datasource. */
public final class Segments {
  private static final String SEGMENT = """
      {"dataSource": "example", "interval": "2024-01-01T00:00:00.000Z/2024-01-02T00:00:00.000Z", "version": "java",
       "loadSpec": {"type": "local", "path": "/deep/example/index.zip"}, "size": 1000,
       "shardSpec": {"type": "numbered", "partitionNum": 0, "partitions": 1}}""";
  private static final Set<Code> ANOTHER_NODE_MAY_SERVE = Set.of(Code.UNAVAILABLE, Code.UNKNOWN, Code.DEADLINE_EXCEEDED);

  public static void main(String[] arguments) {
    var token = new Metadata();
    token.put(Metadata.Key.of("authorization", Metadata.ASCII_STRING_MARSHALLER), "Bearer " + System.getenv("DOLMEN_TOKEN"));
    // With the same id, the request happens once however many nodes it is sent to.
    var request = PublishSegmentsRequest.newBuilder()
        .addSegments(NewSegment.newBuilder().setPayload(ByteString.copyFromUtf8(SEGMENT)))
        .setRequestId(RequestId.newBuilder().setId(UUID.randomUUID().toString()))
        .build();
    for (var endpoint : System.getenv("DOLMEN_ENDPOINTS").split(",")) {
      var channel = ManagedChannelBuilder.forTarget(endpoint.replace("http://", "")).usePlaintext().build();
      var node = SegmentsGrpc.newBlockingStub(channel).withInterceptors(MetadataUtils.newAttachHeadersInterceptor(token));
      try {
        node.withDeadlineAfter(Duration.ofSeconds(10)).publishSegments(request);
        node.listSegments(ListSegmentsRequest.newBuilder().setDatasource("example").build())
            .forEachRemaining(page -> page.getSegmentsList().forEach(segment -> IO.println(segment.getId())));
        return;
      } catch (StatusRuntimeException error) {
        if (!ANOTHER_NODE_MAY_SERVE.contains(error.getStatus().getCode())) {
          throw error;
        }
      } finally {
        channel.shutdownNow();
      }
    }
    throw new IllegalStateException("no node has answered, so the segment may or may not be published");
  }
}
