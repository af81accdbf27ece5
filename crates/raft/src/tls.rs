//! A node's certificate, key and authority, which can be replaced while it runs.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use parking_lot::RwLock;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{self, RootCertStore, ServerConfig};
use x509_cert::Certificate;
use x509_cert::der::Decode;

/// Where a node's PEM files are.
#[derive(Clone, Debug)]
pub struct TlsFiles {
    /// Its certificate chain.
    pub certificate: PathBuf,
    /// Its private key.
    pub key: PathBuf,
    /// The authorities that sign the nodes' certificates.
    pub authority: PathBuf,
    /// The name or IP address that the certificate must have.
    pub host: String,
}

/// What the files held at one moment.
pub struct Keys {
    /// The certificate chain, in PEM.
    pub certificate: Vec<u8>,
    pub(crate) key: Vec<u8>,
    pub(crate) authority: Vec<u8>,
    /// The time from 1970 at which a certificate of the chain expires, or else all the authorities have.
    pub expiry: Duration,
    /// Accepts any client, for HTTP/1 and SQL.
    pub plain: TlsAcceptor,
    /// Accepts any client, for gRPC.
    pub grpc: TlsAcceptor,
    /// Accepts gRPC from those whose certificate the authority has signed.
    pub peer: TlsAcceptor,
}

/// The keys in use. Clones share them.
#[derive(Clone)]
pub struct Tls {
    files: TlsFiles,
    current: Arc<RwLock<Arc<Keys>>>,
}

impl Tls {
    /// Reads the files, and checks that they belong together.
    pub fn open(files: TlsFiles) -> io::Result<Tls> {
        let keys = files.check(files.read()?)?;
        Ok(Tls { files, current: Arc::new(RwLock::new(Arc::new(keys))) })
    }

    /// Returns the keys for a new connection.
    pub fn current(&self) -> Arc<Keys> {
        self.current.read().clone()
    }

    /// Reads the files again, and returns whether they have changed. After an error the old keys stay in use.
    pub fn reload(&self) -> io::Result<bool> {
        let (pems, old) = (self.files.read()?, self.current());
        let has_changed = pems.each_ref() != [&old.certificate, &old.key, &old.authority];
        if has_changed {
            let keys = Arc::new(self.files.check(pems)?);
            *self.current.write() = keys;
        }
        Ok(has_changed)
    }
}

impl TlsFiles {
    fn read(&self) -> io::Result<[Vec<u8>; 3]> {
        let read = |path: &Path| {
            fs::read(path)
                .map_err(|error| io::Error::other(format!("cannot read {}: {error}", path.display())))
        };
        Ok([read(&self.certificate)?, read(&self.key)?, read(&self.authority)?])
    }

    fn check(&self, pems: [Vec<u8>; 3]) -> io::Result<Keys> {
        parse(pems, &self.host).map_err(|error| {
            let [certificate, key, authority] = [&self.certificate, &self.key, &self.authority].map(|it| it.display());
            io::Error::other(format!(
                "{certificate} must be a current certificate for servers and clients, with its key in {key} and its \
                 authority in {authority}: {error}"
            ))
        })
    }
}

fn parse([certificate, key, authority]: [Vec<u8>; 3], host: &str) -> Result<Keys, Box<dyn Error>> {
    let chain: Vec<_> = CertificateDer::pem_slice_iter(&certificate).collect::<Result<_, _>>()?;
    let mut roots = RootCertStore::empty();
    let mut expiry = Duration::ZERO;
    for root in CertificateDer::pem_slice_iter(&authority) {
        let root = root?;
        expiry = expiry.max(expiry_of(&root)?);
        roots.add(root)?;
    }
    for link in &chain {
        expiry = expiry.min(expiry_of(link)?);
    }
    #[expect(deprecated, reason = "all ports use ring, which needs no more to build than a C compiler")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let peers = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build()?;
    // What this node would refuse of a peer, its peers would refuse of it.
    let (own, intermediates) = chain.split_first().ok_or("there is no certificate")?;
    peers.verify_client_cert(own, intermediates, UnixTime::now())?;
    rustls::client::verify_server_name(&own.try_into()?, &host.trim_matches(['[', ']']).try_into()?)?;

    let acceptor = |verifier, protocols: &[&str]| -> Result<TlsAcceptor, Box<dyn Error>> {
        let builder =
            ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
        let builder = builder.with_client_cert_verifier(verifier);
        let mut config = builder.with_single_cert(chain.clone(), PrivateKeyDer::from_pem_slice(&key)?)?;
        config.alpn_protocols = protocols.iter().map(|&protocol| protocol.into()).collect();
        Ok(Arc::new(config).into())
    };
    let anyone = WebPkiClientVerifier::no_client_auth;
    let (plain, grpc, peer) =
        (acceptor(anyone(), &[])?, acceptor(anyone(), &["h2"])?, acceptor(peers, &["h2"])?);
    Ok(Keys { certificate, key, authority, expiry, plain, grpc, peer })
}

fn expiry_of(certificate: &CertificateDer) -> x509_cert::der::Result<Duration> {
    Ok(Certificate::from_der(certificate)?.tbs_certificate().validity().not_after.to_unix_duration())
}
