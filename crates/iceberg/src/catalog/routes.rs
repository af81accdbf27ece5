//! What each method and path asks for.

use axum::http::Method;
use axum::http::request::Parts;
use percent_encoding::percent_decode_str;

use super::error::{Refusal, Result};
use super::rows::{Ident, Kind, Namespace};

/// The routes as clients are told of them, after `/v1/{prefix}/`. A client calls no other.
pub(super) const ENDPOINTS: [(&str, &str); 13] = [
    ("GET POST", "namespaces"),
    ("GET HEAD DELETE", "namespaces/{namespace}"),
    ("POST", "namespaces/{namespace}/properties"),
    ("GET POST", "namespaces/{namespace}/tables"),
    ("GET HEAD POST DELETE", "namespaces/{namespace}/tables/{table}"),
    ("POST", "namespaces/{namespace}/tables/{table}/metrics"),
    ("POST", "namespaces/{namespace}/register"),
    ("GET POST", "namespaces/{namespace}/views"),
    ("GET HEAD POST DELETE", "namespaces/{namespace}/views/{view}"),
    ("POST", "namespaces/{namespace}/register-view"),
    ("POST", "tables/rename"),
    ("POST", "views/rename"),
    ("POST", "transactions/commit"),
];

pub(super) enum Route {
    Read(Read),
    Write(Write),
}

pub(super) enum Read {
    Config,
    ListNamespaces,
    Namespace(Namespace),
    List(Kind, Namespace),
    Load(Kind, Ident),
    /// A client's report on a scan, which is not kept.
    Metrics,
}

pub(super) enum Write {
    CreateNamespace,
    DropNamespace(Namespace),
    SetProperties(Namespace),
    Create(Kind, Namespace),
    Register(Kind, Namespace),
    Commit(Kind, Ident),
    Drop(Kind, Ident),
    Rename(Kind),
    CommitAll,
}

/// Returns a parameter of the query.
pub(super) fn parameter(head: &Parts, name: &str) -> Option<String> {
    let mut pairs = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
    pairs.find(|(key, _)| key == name).map(|(_, value)| value.into())
}

/// Java writes a space as `+`, and Python as `%20`.
fn decode(segment: &str) -> Result<String> {
    Ok(percent_decode_str(&segment.replace('+', " ")).decode_utf8().map_err(Refusal::bad)?.into())
}

pub(super) fn find(method: &Method, path: &str) -> Result<Route> {
    use Route::{Read as R, Write as W};
    let segments = path.split('/').skip(1).map(decode).collect::<Result<Vec<_>>>()?;
    let segments = Vec::from_iter(segments.iter().map(String::as_str));
    let unknown = || Refusal::new(404, "NotFoundException", format!("there is no route {method} {path}"));
    let kind = |plural: &str| match plural {
        "tables" => Ok(Kind::Table),
        "views" => Ok(Kind::View),
        _ => Err(unknown()),
    };
    Ok(match (method.as_str(), &segments[..]) {
        ("GET", ["v1", "config"]) => R(Read::Config),
        ("GET", ["v1", "namespaces"]) => R(Read::ListNamespaces),
        ("POST", ["v1", "namespaces"]) => W(Write::CreateNamespace),
        (method, ["v1", "namespaces", namespace, rest @ ..]) => {
            let namespace = Namespace::split(namespace);
            let ident = |name: &str| Ident { namespace: namespace.clone(), name: name.into() };
            match (method, rest) {
                ("GET" | "HEAD", []) => R(Read::Namespace(namespace)),
                ("DELETE", []) => W(Write::DropNamespace(namespace)),
                ("POST", ["properties"]) => W(Write::SetProperties(namespace)),
                ("POST", ["register"]) => W(Write::Register(Kind::Table, namespace)),
                ("POST", ["register-view"]) => W(Write::Register(Kind::View, namespace)),
                ("GET", [plural]) => R(Read::List(kind(plural)?, namespace)),
                ("POST", [plural]) => W(Write::Create(kind(plural)?, namespace)),
                ("GET" | "HEAD", [plural, name]) => R(Read::Load(kind(plural)?, ident(name))),
                ("POST", [plural, name]) => W(Write::Commit(kind(plural)?, ident(name))),
                ("DELETE", [plural, name]) => W(Write::Drop(kind(plural)?, ident(name))),
                ("POST", ["tables", _, "metrics"]) => R(Read::Metrics),
                _ => return Err(unknown()),
            }
        }
        ("POST", ["v1", plural, "rename"]) => W(Write::Rename(kind(plural)?)),
        ("POST", ["v1", "transactions", "commit"]) => W(Write::CommitAll),
        _ => return Err(unknown()),
    })
}
