//! Connecting with TLS or a login.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderValue;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use crate::addresses::{self, first_answer};
use crate::debug::brief_debug;
use crate::transport::Transport;
use crate::{Client, ErrorKind, Result};

/// Prepares a [`Client`].
///
/// ```no_run
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// use tidelog_client::{Client, Tls};
///
/// let client = Client::builder("broker.example.com:7470")
///     .tls(Tls::new().ca(std::fs::read("ca.pem")?))
///     .password("billing", &std::env::var("PASSWORD")?)
///     .connect()
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct ClientBuilder {
    address: String,
    tls: Option<Tls>,
    authorization: Option<String>,
}

/// How to use TLS. The broker's certificate has to be for the host in its address.
#[derive(Clone, Default)]
#[must_use]
pub struct Tls {
    authorities: Vec<Certificate>,
    identity: Option<Identity>,
}

impl Tls {
    /// Trusts the system's authorities, until it is given one of its own.
    pub fn new() -> Tls {
        Tls::default()
    }

    /// Trusts the certificates in this PEM text.
    pub fn ca(mut self, pem: impl AsRef<[u8]>) -> Tls {
        self.authorities.push(Certificate::from_pem(pem));
        self
    }

    /// Shows this client certificate. Both it and its key are PEM text.
    pub fn identity(self, certificate: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Tls {
        Tls { identity: Some(Identity::from_pem(certificate, key)), ..self }
    }

    fn into_config(self) -> ClientTlsConfig {
        let config = match self.authorities.is_empty() {
            true => ClientTlsConfig::new().with_native_roots(),
            false => ClientTlsConfig::new().ca_certificates(self.authorities),
        };
        self.identity.into_iter().fold(config, ClientTlsConfig::identity)
    }
}

impl Client {
    /// Connects to the broker at `address`, which is `HOST:PORT`, and learns its limits. For a
    /// cluster, give the addresses of several nodes with commas between them. Any one live node is
    /// enough, and the client learns the others from it.
    ///
    /// # Errors
    /// [`Unavailable`](ErrorKind::Unavailable), after about five seconds, if no broker answers.
    pub async fn connect(address: impl AsRef<str>) -> Result<Client> {
        Client::builder(address).connect().await
    }

    /// Prepares a connection with TLS or a login.
    pub fn builder(address: impl AsRef<str>) -> ClientBuilder {
        ClientBuilder { address: address.as_ref().into(), tls: None, authorization: None }
    }
}

impl ClientBuilder {
    /// Uses TLS. Without it, a password or a token crosses the network as it is.
    pub fn tls(self, tls: Tls) -> ClientBuilder {
        ClientBuilder { tls: Some(tls), ..self }
    }

    /// Logs in with a password, in place of any token.
    pub fn password(self, user: &str, password: &str) -> ClientBuilder {
        let pair = BASE64_STANDARD.encode(format!("{user}:{password}"));
        ClientBuilder { authorization: Some(format!("Basic {pair}")), ..self }
    }

    /// Logs in with a token, in place of any password.
    pub fn token(self, token: &str) -> ClientBuilder {
        ClientBuilder { authorization: Some(format!("Bearer {}", token.trim())), ..self }
    }

    /// Connects, logs in, and learns the broker's limits.
    ///
    /// # Errors
    /// [`Unavailable`](ErrorKind::Unavailable) if no broker answers or TLS fails, and
    /// [`Unauthenticated`](ErrorKind::Unauthenticated) if a login is needed or wrong.
    pub async fn connect(self) -> Result<Client> {
        let given = self.transports()?;
        let attempts = given.iter().map(|it| Client::over(&self.address, it, &given));
        first_answer(Vec::from_iter(attempts)).await
    }

    /// Succeeds if the broker says that it is serving, which needs no login. Of several addresses,
    /// one that serves is enough.
    pub async fn health(self) -> Result<()> {
        let given = self.transports()?;
        first_answer(Vec::from_iter(given.iter().map(Transport::health))).await
    }

    fn transports(&self) -> Result<Vec<Transport>> {
        let authorization = self.authorization.clone().map(HeaderValue::try_from).transpose();
        let mut authorization = authorization
            .map_err(|_| ErrorKind::InvalidArgument.because("the token has a control character"))?;
        authorization.iter_mut().for_each(|it| it.set_sensitive(true));
        let tls = self.tls.clone().map(Tls::into_config);
        let transport = |address| Transport::new(address, tls.clone(), authorization.clone());
        addresses::split(&self.address).into_iter().map(transport).collect()
    }
}

brief_debug!(ClientBuilder, address: address);
brief_debug!(Tls);
