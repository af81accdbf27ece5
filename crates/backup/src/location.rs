//! Turns a URL into an object store. Credentials come from the environment, and never from the URL, which
//! is stored and shown.

use std::collections::BTreeMap;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, RetryConfig};
use url::Url;

use crate::{Error, Result};

const EXPECTED: &str = "expected file:///PATH, s3://BUCKET/PATH, gs://BUCKET/PATH or az://CONTAINER/PATH";

type Options = BTreeMap<String, String>;

/// Opens the place that a URL names. A local directory that is absent is made only if `creates`.
pub(crate) fn open(text: &str, creates: bool) -> Result<Arc<dyn ObjectStore>> {
    let refusal = |cause: &str| Error::Refused(format!("the backup URL is not valid: {cause}"));
    let url = Url::parse(text).map_err(|_| refusal(EXPECTED))?;
    let options: Options = url.query_pairs().into_owned().collect();
    if url.password().is_some()
        || options.values().any(|value| value.contains('@'))
        || options.keys().any(|name| name != "endpoint" && name != "region")
    {
        return Err(refusal(
            "its only options are endpoint and region; credentials come from the environment",
        ));
    }
    if url.fragment().is_some() {
        return Err(refusal("write # as %23"));
    }
    if url.scheme() == "file" {
        let path =
            url.to_file_path().map_err(|()| refusal("a file URL has three slashes, and a whole path"))?;
        let reached = match creates {
            // An archive holds secrets.
            true => DirBuilder::new().recursive(true).mode(0o700).create(&path),
            false => path.read_dir().map(drop),
        };
        reached.map_err(|error| Error::Storage(format!("{}: {error}", path.display())))?;
        return Ok(Arc::new(LocalFileSystem::new_with_prefix(path)?.with_fsync(true)));
    }
    #[expect(deprecated, reason = "Dolmen uses ring, which needs no more to build than a C compiler")]
    let _ = tokio_rustls::rustls::crypto::ring::default_provider().install_default();
    let store: Box<dyn ObjectStore> = match url.scheme() {
        "s3" | "s3a" => Box::new(s3(&url, &options)?.build()?),
        "gs" => Box::new(google(&url, &options).build()?),
        "az" | "azure" | "abfs" | "abfss" => Box::new(azure(&url, &options).build()?),
        _ => return Err(refusal(EXPECTED)),
    };
    let prefix = Path::from_url_path(url.path()).map_err(|error| refusal(&error.to_string()))?;
    Ok(Arc::new(PrefixStore::new(store, prefix)))
}

/// The loops try again anyway, and a failure should show soon.
fn retries() -> RetryConfig {
    RetryConfig { max_retries: 4, retry_timeout: Duration::from_secs(15), ..Default::default() }
}

fn is_plain(endpoint: Option<String>) -> bool {
    endpoint.is_some_and(|endpoint| endpoint.starts_with("http://"))
}

fn s3(url: &Url, options: &Options) -> Result<AmazonS3Builder> {
    use AmazonS3ConfigKey::{AccessKeyId, Endpoint, Region, S3Endpoint};
    let mut builder = AmazonS3Builder::from_env().with_url(url.as_str()).with_retry(retries());
    for (name, value) in options {
        builder = builder.with_config(if name == "region" { Region } else { S3Endpoint }, value);
    }
    let is_off = std::env::var("AWS_EC2_METADATA_DISABLED").is_ok_and(|it| it.eq_ignore_ascii_case("true"));
    let has_role = std::env::vars_os().any(|(name, _)| {
        name.to_str()
            .is_some_and(|it| it == "AWS_WEB_IDENTITY_TOKEN_FILE" || it.starts_with("AWS_CONTAINER_"))
    });
    if is_off && !has_role && builder.get_config_value(&AccessKeyId).is_none() {
        return Err(Error::Refused(
            "S3 needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY in the environment".into(),
        ));
    }
    let endpoint = builder.get_config_value(&S3Endpoint).or(builder.get_config_value(&Endpoint));
    Ok(builder.with_allow_http(is_plain(endpoint)))
}

fn google(url: &Url, options: &Options) -> GoogleCloudStorageBuilder {
    let builder = GoogleCloudStorageBuilder::from_env().with_url(url.as_str()).with_retry(retries());
    options
        .get("endpoint")
        .into_iter()
        .fold(builder, |it, endpoint| it.with_config(GoogleConfigKey::BaseUrl, endpoint))
}

fn azure(url: &Url, options: &Options) -> MicrosoftAzureBuilder {
    let builder = MicrosoftAzureBuilder::from_env().with_url(url.as_str()).with_retry(retries());
    let builder = options
        .get("endpoint")
        .into_iter()
        .fold(builder, |it, endpoint| it.with_config(AzureConfigKey::Endpoint, endpoint));
    let is_plain = is_plain(builder.get_config_value(&AzureConfigKey::Endpoint));
    builder.with_allow_http(is_plain)
}
