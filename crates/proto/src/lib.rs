//! Messages generated from the files in `proto/`.
//!
//! Each method has a request type of its own, which implements [`Method`] and, by its shape, one of
//! [`WriteRequest`], [`ReadRequest`] and [`ListRequest`]. So the client retries, and the server
//! authenticates and pages, with one piece of code for all methods.
//!
//! Messages serialize to the JSON that the command line prints.

pub mod json;
mod methods;

use prost::Message;

pub use self::generated::*;
pub use self::methods::{ListRequest, METHOD_PATHS, Method, ReadRequest, WriteRequest};

#[allow(missing_docs, reason = "the modules that hold a message's oneofs have none")]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/dolmen.v1.rs"));
}

/// The encoded descriptors of every file, for reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The largest request. It has room for the largest value and the one that it is expected to replace.
pub const REQUEST_BYTES_MAX: usize = 260 << 20;

/// The trailer with which the server says what became of a request that failed.
pub const OUTCOME_TRAILER: &str = "dolmen-outcome";

/// Its value if the request changed nothing.
pub const NOT_HAPPENED: &str = "not-happened";

/// Its value if the request may have taken effect.
pub const MAY_HAVE_HAPPENED: &str = "may-have-happened";

impl ImportTotal {
    /// Counts a row, and adds it to the checksum.
    pub fn add(&mut self, values: &[Value]) {
        let row = ImportRow { line: 0, values: values.to_vec() };
        self.rows += 1;
        self.checksum = self.checksum.wrapping_add(xxhash_rust::xxh3::xxh3_64(&row.encode_to_vec()));
    }
}
