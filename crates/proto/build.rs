//! Generates the messages in `proto/`, and for each method the traits that say what kind of call it is.
//! The build fails if anything there has no comment.

use std::error::Error;
use std::fmt::Write;
use std::path::PathBuf;
use std::{env, fs};

use prost::Message;
use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{DescriptorProto, FileDescriptorProto, FileDescriptorSet};

const ROOT: &str = "../../proto";
const PACKAGE: &str = "dolmen.v1";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed={ROOT}/dolmen/v1");
    let mut paths = fs::read_dir(format!("{ROOT}/dolmen/v1"))?
        .map(|entry| Ok(entry?.path()))
        .collect::<Result<Vec<_>, std::io::Error>>()?;
    paths.sort();
    let descriptors = protox::compile(paths, [ROOT])?;
    descriptors.file.iter().try_for_each(check_comments)?;

    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;
    fs::write(out.join("methods.rs"), method_traits(&descriptors)?)?;

    let mut config = prost_build::Config::new();
    config.bytes(["."]).btree_map(["."]).type_attribute(".", "#[derive(serde::Serialize)]");
    config.type_attribute(format!("{PACKAGE}.Value.kind"), "#[serde(untagged)]");
    for name in ["Value", "Row"] {
        config.message_attribute(format!("{PACKAGE}.{name}"), "#[serde(transparent)]");
    }
    // Nodes store the first, and send each other the second.
    for name in ["StorageFindings", "NodeCommits"] {
        config.message_attribute(format!("{PACKAGE}.{name}"), "#[derive(serde::Deserialize)]");
    }
    for message in messages(&descriptors) {
        for field in message.field.iter().filter(|field| field.r#type() == Type::Bytes) {
            let oneof =
                field.oneof_index.map(|index| format!("{}.", message.oneof_decl[index as usize].name()));
            let path = format!(".{PACKAGE}.{}.{}{}", message.name(), oneof.unwrap_or_default(), field.name());
            config.field_attribute(path, r#"#[serde(serialize_with = "crate::json::payload")]"#);
        }
    }
    Ok(config.compile_fds(descriptors)?)
}

fn messages(descriptors: &FileDescriptorSet) -> impl Iterator<Item = &DescriptorProto> {
    descriptors.file.iter().flat_map(|file| &file.message_type)
}

/// A location's path is pairs of a field number and an index in the descriptor. These are the paths of
/// messages, enums and services, and of their fields, values and methods.
fn check_comments(file: &FileDescriptorProto) -> Result<(), String> {
    for location in file.source_code_info.iter().flat_map(|info| &info.location) {
        if matches!(location.path[..], [4..=6, _] | [4..=6, _, 2, _])
            && location.leading_comments().is_empty()
        {
            return Err(format!("{}:{} has no comment", file.name(), location.span[0] + 1));
        }
    }
    Ok(())
}

fn method_traits(descriptors: &FileDescriptorSet) -> Result<String, Box<dyn Error>> {
    let find = |path: &str| {
        messages(descriptors)
            .find(|it| path == format!(".{PACKAGE}.{}", it.name()))
            .ok_or(format!("no message {path}"))
    };
    let has = |message: &DescriptorProto, field: &str| message.field.iter().any(|it| it.name() == field);
    let mut code = String::new();
    let mut paths = Vec::new();
    for service in descriptors.file.iter().flat_map(|file| &file.service) {
        for method in &service.method {
            let (input, output) = (find(method.input_type())?, find(method.output_type())?);
            let (request, response) = (input.name(), output.name());
            let path = format!("/{PACKAGE}.{}/{}", service.name(), method.name());
            writeln!(code, "method!({request}, {response}, {path:?});")?;
            paths.push(path);
            if has(input, "request_id") {
                writeln!(code, "write_request!({request}, {response});")?;
            }
            if has(input, "consistency") {
                writeln!(code, "read_request!({request}, {response});")?;
            }
            if let Some(items) =
                output.field.first().filter(|it| method.server_streaming() && it.label() == Label::Repeated)
            {
                writeln!(
                    code,
                    "list_request!({request}, {response}, {}, {});",
                    items.name(),
                    find(items.type_name())?.name()
                )?;
            }
        }
    }
    writeln!(code, "/// The path of every method.\npub const METHOD_PATHS: &[&str] = &{paths:?};")?;
    Ok(code)
}
