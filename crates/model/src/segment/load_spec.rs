//! Load specs: where a segment's files are.

use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::{Value, json};

use super::WHAT;
use super::raw_object::RawObject;
use crate::{Error, Place, Result};

/// A type of load spec that names a bucket and a key.
struct Bucketed {
    kind: &'static str,
    scheme: &'static str,
    bucket: &'static str,
    key: &'static str,
}

const BUCKETED: [Bucketed; 3] = [
    Bucketed { kind: "s3_zip", scheme: "s3", bucket: "bucket", key: "key" },
    Bucketed { kind: "google", scheme: "gs", bucket: "bucket", key: "path" },
    Bucketed { kind: "azure", scheme: "az", bucket: "containerName", key: "blobPath" },
];

impl Place {
    /// Returns where the files of a segment are, or `None` for a tombstone, which has none.
    pub fn of_segment(payload: &[u8]) -> Result<Option<Place>> {
        Ok(Place::spellings_of_segment(payload)?.into_iter().next())
    }

    /// Like [`Place::of_segment`], with a second place if the path is Hadoop's, which may or may not be escaped.
    pub fn spellings_of_segment(payload: &[u8]) -> Result<Vec<Place>> {
        #[derive(Deserialize)]
        struct Payload {
            #[serde(default, rename = "loadSpec")]
            spec: Value,
        }
        let Payload { spec } =
            serde_json::from_slice(payload).map_err(|cause| Error::payload(WHAT, cause))?;
        let text = |name: &str| {
            spec[name].as_str().ok_or_else(|| Error::payload(WHAT, format!("loadSpec has no {name}")))
        };
        let kind = text("type")?;
        let mut places = vec![match BUCKETED.iter().find(|it| it.kind == kind) {
            Some(it) => {
                Place { scheme: it.scheme.into(), rest: format!("{}/{}", text(it.bucket)?, text(it.key)?) }
            }
            None if kind == "tombstone" => return Ok(Vec::new()),
            None if kind == "local" => Place { scheme: "file".into(), rest: text("path")?.into() },
            None if kind == "hdfs" => Place::parse(text("path")?)?,
            None => return Err(Error::value("load spec type", kind, "Dolmen does not know its fields")),
        }];
        if kind == "hdfs" && places[0].rest.contains('%') {
            let rest = percent_decode_str(&places[0].rest).decode_utf8_lossy().into();
            places.push(Place { rest, ..places[0].clone() });
        }
        Ok(places)
    }

    /// Returns a segment's payload with its files at this place. All else in it keeps its text.
    pub fn write_into(&self, payload: &[u8]) -> Result<Vec<u8>> {
        let mut object = RawObject::parse(payload)?;
        let mut spec = object.get("loadSpec")?;
        let stays = Place::of_segment(payload)?.is_some_and(|old| old.scheme == self.scheme);
        let bucketed = BUCKETED.iter().find(|it| it.scheme == self.scheme).zip(self.rest.split_once('/'));
        let fields = match bucketed {
            // Hadoop reaches other stores too, under schemes of its own.
            _ if stays && spec["type"] == "hdfs" => {
                let scheme =
                    spec["path"].as_str().filter(|it| !it.starts_with('/')).and_then(|it| it.split_once(':'));
                json!({"type": "hdfs", "path": scheme.map_or(self.rest.clone(), |(it, _)| format!("{it}://{}", self.rest))})
            }
            Some((it, (bucket, key))) => json!({"type": it.kind, it.bucket: bucket, it.key: key}),
            None if self.scheme == "file" => json!({"type": "local", "path": self.rest}),
            None if self.scheme == "hdfs" => json!({"type": "hdfs", "path": self.to_string()}),
            None => {
                return Err(Error::value("place", &self.to_string(), "expected file, s3, gs, az or hdfs"));
            }
        };
        match (&mut spec, fields) {
            (Value::Object(old), Value::Object(new)) if old["type"] == new["type"] => old.extend(new),
            (_, fields) => spec = fields,
        }
        object.set("loadSpec", &spec);
        Ok(object.into_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn moved(spec: &str, from: &str, to: &str) -> Option<String> {
        let payload = format!(r#"{{"size":1.0e3,"loadSpec":{spec}}}"#);
        let [from, to] = [from, to].map(|text| Place::parse(text).unwrap());
        let place = Place::of_segment(payload.as_bytes()).unwrap()?.moved(&from, &to)?;
        let rewritten = String::from_utf8(place.write_into(payload.as_bytes()).unwrap()).unwrap();
        Some(
            rewritten.strip_prefix(r#"{"size":1.0e3,"loadSpec":"#).unwrap().strip_suffix('}').unwrap().into(),
        )
    }

    #[test]
    fn a_move_keeps_other_fields_and_whole_directory_names() {
        let s3 = r#"{"type":"s3_zip","bucket":"old","key":"druid/a:b %41/","S3Schema":"s3n"}"#;
        assert_eq!(
            moved(s3, "s3a://old/druid/", "s3://new").unwrap(),
            s3.replace("old", "new").replace("druid/", "")
        );
        assert_eq!(moved(s3, "s3://old/dru", "s3://new"), None);
        assert_eq!(moved(s3, "gs://old", "s3://new"), None);
        assert_eq!(
            moved(s3, "s3://old", "/deep").unwrap(),
            r#"{"type":"local","path":"/deep/druid/a:b %41/"}"#
        );
        let local = r#"{"type":"local","path":"/deep/x/index.zip"}"#;
        assert_eq!(
            moved(local, "file:///deep", "az://box/in").unwrap(),
            r#"{"type":"azure","containerName":"box","blobPath":"in/x/index.zip"}"#
        );
        let hdfs = r#"{"type":"hdfs","path":"s3a://old/x/0_index.zip"}"#;
        assert_eq!(moved(hdfs, "s3://old", "s3://new").unwrap(), hdfs.replace("old", "new"));
        assert_eq!(moved(r#"{"type":"tombstone"}"#, "/", "/deep"), None);
    }
}
