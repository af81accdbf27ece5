//! Reads sources through the public API.

mod dump;
mod export;
mod round_trip;
mod support;
