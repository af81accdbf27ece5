//! Turns a request in JSON into a gRPC call, and each message of its answer into a line of JSON.
//!
//! Messages have protobuf's own JSON form, with fields under their names in `proto/` and integers as numbers. An
//! answer that fails ends with the line `{"error": {"code": ..., "message": ...}}`.

use std::convert::Infallible;
use std::sync::LazyLock;

use axum::body::{self, Body};
use axum::extract::Request;
use axum::http::{self, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor, SerializeOptions};
use serde_json::json;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::metadata::MetadataMap;
use tonic::{Code, Status, Streaming};
use tower::util::BoxCloneSyncService;

const CONSOLE_REQUEST_BYTES_MAX: usize = 4 << 20;

const LINES: (http::HeaderName, &str) = (header::CONTENT_TYPE, "application/jsonl");

static DESCRIPTORS: LazyLock<DescriptorPool> =
    LazyLock::new(|| DescriptorPool::decode(dolmen_proto::DESCRIPTORS).expect("the build has made them"));

type Services =
    BoxCloneSyncService<http::Request<tonic::body::Body>, http::Response<tonic::body::Body>, Infallible>;

/// Calls the method that a request's path names, such as `/ListSegments`.
pub async fn call(services: Services, request: Request) -> Response {
    match open(services, request).await {
        Ok(messages) => {
            let lines =
                messages.map(|it| Ok::<_, Infallible>(it.map_or_else(|it| failure(&it), |it| line(&it))));
            ([LINES], Body::from_stream(lines)).into_response()
        }
        Err(status) => refusal(&status),
    }
}

/// Returns the answer to a call that has failed before its first message.
pub fn refusal(status: &Status) -> Response {
    let code = match status.code() {
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::NotFound | Code::Unimplemented => StatusCode::NOT_FOUND,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        Code::Unknown => StatusCode::INTERNAL_SERVER_ERROR,
        _ => StatusCode::BAD_REQUEST,
    };
    (code, [LINES], failure(status)).into_response()
}

async fn open(services: Services, request: Request) -> Result<Streaming<DynamicMessage>, Status> {
    let (head, body) = request.into_parts();
    let name = head.uri.path().trim_start_matches('/');
    let method = DESCRIPTORS.services().find_map(|service| service.methods().find(|it| it.name() == name));
    let method = method.filter(|method| !method.is_client_streaming());
    let method = method.ok_or_else(|| Status::unimplemented(format!("there is no method {name:.100}")))?;

    let json = body::to_bytes(body, CONSOLE_REQUEST_BYTES_MAX).await;
    let json =
        json.map_err(|_| Status::invalid_argument("the request is cut short, or has more than 4 MiB"))?;
    let message =
        DynamicMessage::deserialize(method.input(), &mut serde_json::Deserializer::from_slice(&json));
    let message =
        message.map_err(|cause| Status::invalid_argument(format!("the request is wrong: {cause}")))?;
    let token = head.headers.get(header::AUTHORIZATION).map(|token| (header::AUTHORIZATION, token.clone()));
    let metadata = MetadataMap::from_headers(token.into_iter().collect());
    let request = tonic::Request::from_parts(metadata, Default::default(), message);

    let path = format!("/{}/{name}", method.parent_service().full_name()).parse().expect("names are plain");
    let mut client = tonic::client::Grpc::new(services).max_decoding_message_size(usize::MAX);
    Ok(client.server_streaming(request, path, Dynamic(method.output())).await?.into_inner())
}

fn line(message: &DynamicMessage) -> Vec<u8> {
    let options = SerializeOptions::new()
        .use_proto_field_name(true)
        .skip_default_fields(false)
        .stringify_64_bit_integers(false);
    let mut line = Vec::new();
    let written = message.serialize_with_options(&mut serde_json::Serializer::new(&mut line), &options);
    written.expect("every message has a JSON form");
    line.push(b'\n');
    line
}

fn failure(status: &Status) -> Vec<u8> {
    let error = json!({"error": {"code": format!("{:?}", status.code()), "message": status.message()}});
    format!("{error}\n").into()
}

/// Encodes any message, and decodes those of one type.
#[derive(Clone)]
struct Dynamic(MessageDescriptor);

impl Codec for Dynamic {
    type Encode = DynamicMessage;
    type Decode = DynamicMessage;
    type Encoder = Dynamic;
    type Decoder = Dynamic;

    fn encoder(&mut self) -> Dynamic {
        self.clone()
    }

    fn decoder(&mut self) -> Dynamic {
        self.clone()
    }
}

impl Encoder for Dynamic {
    type Item = DynamicMessage;
    type Error = Status;

    fn encode(&mut self, message: DynamicMessage, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        message.encode(buffer).map_err(|cause| Status::internal(cause.to_string()))
    }
}

impl Decoder for Dynamic {
    type Item = DynamicMessage;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<DynamicMessage>, Status> {
        DynamicMessage::decode(self.0.clone(), buffer)
            .map(Some)
            .map_err(|cause| Status::internal(cause.to_string()))
    }
}
