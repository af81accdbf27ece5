//! `dolmen certs`.

use std::fs::{DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::Args;
use dolmen_raft::{Tls, TlsFiles, files};
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose};
use time::OffsetDateTime;

use crate::cluster::random_credential;
use crate::output;

const AUTHORITY_DAYS: u16 = 20 * 365;

/// A certificate is valid from this long ago, for clocks that are behind.
const CLOCK_SLACK: Duration = Duration::from_secs(24 * 3600);

#[derive(Args)]
pub struct Certs {
    /// One argument for each node: the names and IP addresses at which it is reached, separated by commas. Its files are
    /// named after the first. A node that has them already gets a new certificate.
    #[arg(required = true, value_name = "NAMES")]
    nodes: Vec<String>,
    /// Where to write the files. The authority and the secret that are there already are kept.
    #[arg(long, default_value = "certs")]
    dir: PathBuf,
    /// How many days the nodes' certificates last.
    #[arg(long, default_value_t = 730, value_parser = clap::value_parser!(u16).range(1..=3650))]
    days: u16,
}

impl Certs {
    pub fn run(self) -> anyhow::Result<()> {
        let nodes = self.nodes.iter().map(|node| names(node)).collect::<anyhow::Result<Vec<_>>>()?;
        let shown = self.dir.display();
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.dir)
            .with_context(|| format!("cannot create {shown}"))?;
        let authority = self.authority()?;
        if !self.dir.join("secret").try_exists()? {
            write(&self.dir.join("secret"), &format!("{}\n", random_credential()))?;
        }
        for names in nodes {
            let name = names[0].clone();
            let [certificate, key] =
                ["pem", "key"].map(|extension| self.dir.join(format!("{name}.{extension}")));
            let mut params = params(names, &name, self.days)?;
            params.extended_key_usages = vec![ServerAuth, ClientAuth];
            params.use_authority_key_identifier_extension = true;
            write_public(&certificate, &params.signed_by(&key_in(&key)?, &authority)?.pem())?;
            Tls::open(TlsFiles { certificate, key, authority: self.dir.join("ca.pem"), host: name.clone() })?;
            output::line(&format!("{name} needs {name}.pem, {name}.key, ca.pem and secret, from {shown}."))?;
        }
        output::line(
            "Clients need ca.pem. Keep ca.key away from the nodes: it is only for making certificates.",
        )
    }

    fn authority(&self) -> anyhow::Result<Issuer<'static, KeyPair>> {
        let (certificate, key) = (self.dir.join("ca.pem"), self.dir.join("ca.key"));
        let is_new = !certificate.try_exists()?;
        ensure!(
            is_new || key.try_exists()?,
            "{} has no ca.key beside it to sign with",
            certificate.display()
        );
        let mut params = params(Vec::new(), "Dolmen's authority", AUTHORITY_DAYS)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let key = key_in(&key)?;
        if is_new {
            write_public(&certificate, &params.self_signed(&key)?.pem())?;
        }
        Ok(Issuer::new(params, key))
    }
}

fn names(node: &str) -> anyhow::Result<Vec<String>> {
    let names = Vec::from_iter(node.split(',').map(|name| name.trim().to_ascii_lowercase()));
    for name in &names {
        let is_label = |label: &str| {
            !label.is_empty()
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        let is_host = name.parse::<std::net::IpAddr>().is_ok() || name.split('.').all(is_label);
        ensure!(is_host, "{name:?} is not a host's name or IP address; leave out any scheme and port");
    }
    ensure!(
        names[0] != "ca",
        "the files of a node named ca would replace the authority's; put another name first"
    );
    Ok(names)
}

fn params(names: Vec<String>, subject: &str, days: u16) -> anyhow::Result<CertificateParams> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, subject);
    params.serial_number = Some(rand::random::<u64>().into());
    params.not_before = OffsetDateTime::now_utc() - CLOCK_SLACK;
    params.not_after = OffsetDateTime::now_utc() + time::Duration::days(days.into());
    Ok(params)
}

/// Reads a key, or makes it if there is none.
fn key_in(path: &Path) -> anyhow::Result<KeyPair> {
    if !path.try_exists()? {
        write(path, &KeyPair::generate()?.serialize_pem())?;
    }
    KeyPair::from_pem(&crate::files::text(path)?)
        .with_context(|| format!("{} holds no private key", path.display()))
}

fn write(path: &Path, text: &str) -> anyhow::Result<()> {
    files::replace(path, text.as_bytes()).with_context(|| format!("cannot write {}", path.display()))
}

/// Clients run as other users, and need a certificate that they can read.
fn write_public(path: &Path, text: &str) -> anyhow::Result<()> {
    write(path, text)?;
    Ok(std::fs::set_permissions(path, Permissions::from_mode(0o644))?)
}
