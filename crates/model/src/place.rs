//! Places in a bucket or a file system, and which lies within which.

use std::fmt;

use crate::{Error, Result};

/// A place in deep storage. Nothing in it is escaped, so that names keep their bytes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub(crate) scheme: String,
    pub(crate) rest: String,
}

impl Place {
    /// Reads a URL, or a whole local path.
    pub fn parse(text: &str) -> Result<Place> {
        let (scheme, rest) = match text.split_once(":/").filter(|_| !text.starts_with('/')) {
            Some((scheme, rest)) => {
                (scheme.to_lowercase(), rest.strip_prefix('/').map_or(format!("/{rest}"), Into::into))
            }
            None => ("file".into(), text.to_owned()),
        };
        if scheme == "file" && !rest.starts_with('/') || rest.is_empty() {
            return Err(Error::value(
                "place",
                text,
                "expected a URL such as s3://bucket/path, or a whole path",
            ));
        }
        let scheme = match scheme.as_str() {
            "s3a" | "s3n" => "s3",
            "azure" => "az",
            other => other,
        };
        Ok(Place { scheme: scheme.to_owned(), rest })
    }

    /// Returns its scheme. Those that mean the same store are given as one.
    pub fn scheme(&self) -> &str {
        &self.scheme
    }

    /// Returns whether it is in the local file system.
    pub fn is_local(&self) -> bool {
        self.scheme == "file"
    }

    /// Returns its bucket, which is empty for a local place.
    pub fn bucket(&self) -> &str {
        self.rest.split('/').next().unwrap_or_default()
    }

    /// Returns its path in the bucket, without a slash at either end.
    pub fn key(&self) -> &str {
        self.rest[self.bucket().len()..].trim_matches('/')
    }

    /// Returns the place in the same bucket with another key.
    pub fn with_key(&self, key: &str) -> Place {
        Place { scheme: self.scheme.clone(), rest: [self.bucket(), "/", key].concat() }
    }

    /// Returns a place below this one.
    pub fn join(&self, below: &str) -> Place {
        Place { scheme: self.scheme.clone(), rest: [self.rest.trim_end_matches('/'), "/", below].concat() }
    }

    /// Returns whether it is a directory's own place, or one below that.
    pub fn is_within(&self, directory: &Place) -> bool {
        let below = self.rest.strip_prefix(directory.rest.trim_end_matches('/'));
        self.scheme == directory.scheme && below.is_some_and(|it| it.is_empty() || it.starts_with('/'))
    }

    /// Returns its URL or, if it is local, its path.
    pub fn plain(&self) -> String {
        if self.is_local() { self.rest.clone() } else { self.to_string() }
    }

    /// Returns this place as it is once a directory has moved, unless it is outside that.
    pub fn moved(&self, from: &Place, to: &Place) -> Option<Place> {
        let below = self.rest.strip_prefix(from.rest.trim_end_matches('/'))?;
        (self.scheme == from.scheme && below.starts_with('/')).then(|| Place {
            scheme: to.scheme.clone(),
            rest: [to.rest.trim_end_matches('/'), below].concat(),
        })
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.scheme, self.rest)
    }
}
