//! The broker's TLS certificates, which are reloaded whenever their files change. An open connection
//! keeps the certificates that it began with. New files that are unusable or expired are rejected.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::RwLock;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tidelog_broker::meters::Listener;
use tidelog_config::TlsSettings;
use tidelog_protocol::Timestamp;
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use x509_parser::certificate::Validity;
use x509_parser::parse_x509_certificate;

const MAX_FILE_BYTES: u64 = 4 << 20;
const READ_BYTES: usize = 64 << 10;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("cannot use {setting} {path:?}: {why}")]
pub struct TlsError {
    setting: &'static str,
    path: PathBuf,
    why: String,
}

pub struct Certificates {
    settings: TlsSettings,
    loaded: RwLock<Loaded>,
}

struct Loaded {
    files: Files,
    /// Indexed by [`Listener`].
    configs: [Arc<ServerConfig>; Listener::ALL.len()],
    /// When the broker's own certificate is valid.
    validity: Validity,
}

impl Loaded {
    fn check_validity(&self, now: Timestamp) -> Result<(), TlsError> {
        let (Validity { not_before, not_after }, now) = (&self.validity, now.0 / 1000);
        if now > not_after.timestamp() {
            return Err(self.files.cert.error(format!("it expired on {not_after}")));
        }
        if now < not_before.timestamp() {
            return Err(self.files.cert.error(format!("it is not valid until {not_before}")));
        }
        Ok(())
    }
}

#[derive(PartialEq)]
struct Files {
    cert: Pem,
    key: Pem,
    client_ca: Option<Pem>,
}

#[derive(PartialEq)]
struct Pem {
    setting: &'static str,
    path: PathBuf,
    bytes: Vec<u8>,
}

impl Pem {
    fn read(setting: &'static str, path: &Path) -> Result<Pem, TlsError> {
        let mut pem = Pem { setting, path: path.to_owned(), bytes: Vec::new() };
        let read = std::fs::File::open(path)
            .and_then(|it| it.take(MAX_FILE_BYTES).read_to_end(&mut pem.bytes));
        read.map_err(|cause| pem.error(cause))?;
        Ok(pem)
    }

    fn error(&self, why: impl ToString) -> TlsError {
        TlsError { setting: self.setting, path: self.path.clone(), why: why.to_string() }
    }

    fn text(&self) -> &[u8] {
        self.bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.bytes)
    }

    /// Fails if there is none. The parser's errors are not passed on, since they could quote a key.
    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, TlsError> {
        let all: Option<Vec<_>> =
            CertificateDer::pem_slice_iter(self.text()).map(Result::ok).collect();
        all.filter(|all| !all.is_empty())
            .ok_or_else(|| self.error("it holds no whole certificate in PEM form"))
    }
}

impl Files {
    fn read(settings: &TlsSettings) -> Result<Option<Files>, TlsError> {
        let (Some(cert), Some(key)) = (&settings.cert_file, &settings.key_file) else {
            return Ok(None);
        };
        let (cert, key) = (Pem::read("tls.cert_file", cert)?, Pem::read("tls.key_file", key)?);
        let client_ca = settings.client_ca_file.as_ref();
        let client_ca = client_ca.map(|path| Pem::read("tls.client_ca_file", path)).transpose()?;
        Ok(Some(Files { cert, key, client_ca }))
    }

    fn load(self, requires_client_cert: bool) -> Result<Loaded, TlsError> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let verifier = match &self.client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(ca) => {
                let mut roots = RootCertStore::empty();
                for certificate in ca.certificates()? {
                    roots.add(certificate).map_err(|why| ca.error(why))?;
                }
                let builder =
                    WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
                let builder =
                    if requires_client_cert { builder } else { builder.allow_unauthenticated() };
                builder.build().map_err(|why| ca.error(why))?
            }
        };
        let chain = self.cert.certificates()?;
        let (_, own) = parse_x509_certificate(&chain[0]).map_err(|why| self.cert.error(why))?;
        let validity = own.validity().clone();
        let key = PrivateKeyDer::from_pem_slice(self.key.text())
            .map_err(|_| self.key.error("it holds no unencrypted private key in PEM form"))?;
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|it| it.with_client_cert_verifier(verifier).with_single_cert(chain, key))
            .map_err(|why| match why {
                rustls::Error::InconsistentKeys(_) => {
                    self.key.error("it is not the key of the first certificate in tls.cert_file")
                }
                rustls::Error::InvalidCertificate(_) => self.cert.error(why),
                _ => self.key.error(format!(
                    "{why}; use RSA of 2,048 to 8,192 bits, ECDSA on P-256, P-384 or P-521, or Ed25519"
                )),
            })?;
        let configs = Listener::ALL.map(|listener| {
            let mut config = config.clone();
            config.alpn_protocols = match listener {
                Listener::Grpc => vec![b"h2".into()],
                Listener::Kafka => Vec::new(),
                Listener::Http => vec![b"http/1.1".into()],
            };
            Arc::new(config)
        });
        Ok(Loaded { files: self, configs, validity })
    }
}

impl Certificates {
    /// Returns `None` if the settings name no certificate.
    pub fn load(settings: &TlsSettings) -> Result<Option<Certificates>, TlsError> {
        let Some(files) = Files::read(settings)? else { return Ok(None) };
        let loaded = RwLock::new(files.load(settings.require_client_cert)?);
        Ok(Some(Certificates { settings: settings.clone(), loaded }))
    }

    /// Reads the files again. If they have changed and cannot be used, the last good ones stay.
    /// This also fails if the certificate in use is not valid at `now`.
    pub fn reload(&self, now: Timestamp) -> Result<(), TlsError> {
        let files = Files::read(&self.settings)?;
        if let Some(files) = files.filter(|it| *it != self.loaded.read().files) {
            let loaded = files.load(self.settings.require_client_cert)?;
            loaded.check_validity(now)?;
            *self.loaded.write() = loaded;
            tracing::info!("loaded new TLS certificates");
        }
        self.loaded.read().check_validity(now)
    }

    /// When the broker's certificate expires, in seconds since 1970.
    pub fn expires(&self) -> i64 {
        self.loaded.read().validity.not_after.timestamp()
    }

    pub(super) fn acceptor(&self, listener: Listener) -> TlsAcceptor {
        self.loaded.read().configs[listener as usize].clone().into()
    }
}

/// Prepares a socket for TLS, which would otherwise ask the system for 4 KiB at a time.
pub fn buffered(socket: TcpStream) -> BufReader<TcpStream> {
    BufReader::with_capacity(READ_BYTES, socket)
}

/// The user whom a client's certificate names: its subject's common name, if it has just one.
pub(super) fn user_in(certificate: &[u8]) -> Option<String> {
    let (_, certificate) = parse_x509_certificate(certificate).ok()?;
    let names: Vec<_> = certificate.subject().iter_common_name().collect();
    let [name] = names[..] else { return None };
    name.as_str().ok().map(str::to_owned)
}
