//! Publishes a segment, and lists its datasource. The client finds a live node, and retries safely.

use std::env;

use dolmen_client::Client;
use dolmen_client::proto::{ListSegmentsRequest, NewSegment, PublishSegmentsRequest};

const SEGMENT: &str = r#"
{"dataSource": "example", "interval": "2024-01-01T00:00:00.000Z/2024-01-02T00:00:00.000Z", "version": "rust",
 "loadSpec": {"type": "local", "path": "/deep/example/index.zip"}, "size": 1000,
 "shardSpec": {"type": "numbered", "partitionNum": 0, "partitions": 1}}"#;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::new(env::var("DOLMEN_ENDPOINTS")?.split(','), &env::var("DOLMEN_TOKEN")?)?;
    let segments = vec![NewSegment { payload: SEGMENT.trim().into(), ..Default::default() }];
    client.write(PublishSegmentsRequest { segments, ..Default::default() }).await?;

    let request = ListSegmentsRequest { datasource: "example".into(), ..Default::default() };
    for segment in client.collect(request).await? {
        println!("{}", segment.id);
    }
    Ok(())
}
