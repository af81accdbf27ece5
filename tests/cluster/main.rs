//! Tests of the `dolmen` binary, as real processes on loopback.

mod access;
mod agreement;
mod cascade;
mod commands;
mod dev;
mod durability;
mod import;
mod recovery;
mod startup;
mod support;
