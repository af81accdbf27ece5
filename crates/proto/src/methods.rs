//! What kind of call each request makes.

use prost::Message;

use crate::generated::*;

/// The request of one method.
pub trait Method: Message + Clone + Default + 'static {
    /// What it is answered with or, for a stream, each message of the answer.
    type Response: Message + Default + 'static;
    /// The method's gRPC path.
    const PATH: &'static str;
}

/// A request that is one transaction.
pub trait WriteRequest: Method {
    /// Returns the field that makes a retry safe.
    fn request_id(&mut self) -> &mut Option<RequestId>;
    /// Sets the response's revision.
    fn stamp(response: &mut Self::Response, revision: u64);
}

/// A request that reads one snapshot.
pub trait ReadRequest: Method {
    /// Returns the field that holds its [`Consistency`].
    fn consistency_field(&mut self) -> &mut i32;
    /// Sets the response's revision.
    fn stamp(response: &mut Self::Response, revision: u64);
}

/// A read whose answer is a stream of pages.
pub trait ListRequest: ReadRequest {
    /// What is listed.
    type Item: Message + 'static;
    /// Returns a page's items.
    fn items(page: &mut Self::Response) -> &mut Vec<Self::Item>;
}

macro_rules! method {
    ($request:ty, $response:ty, $path:literal) => {
        impl Method for $request {
            type Response = $response;
            const PATH: &'static str = $path;
        }
    };
}

macro_rules! write_request {
    ($request:ty, $response:ty) => {
        impl WriteRequest for $request {
            fn request_id(&mut self) -> &mut Option<RequestId> {
                &mut self.request_id
            }

            fn stamp(response: &mut $response, revision: u64) {
                response.revision = revision;
            }
        }
    };
}

macro_rules! read_request {
    ($request:ty, $response:ty) => {
        impl ReadRequest for $request {
            fn consistency_field(&mut self) -> &mut i32 {
                &mut self.consistency
            }

            fn stamp(response: &mut $response, revision: u64) {
                response.revision = revision;
            }
        }
    };
}

macro_rules! list_request {
    ($request:ty, $response:ty, $field:ident, $item:ty) => {
        impl ListRequest for $request {
            type Item = $item;

            fn items(page: &mut $response) -> &mut Vec<$item> {
                &mut page.$field
            }
        }
    };
}

include!(concat!(env!("OUT_DIR"), "/methods.rs"));
