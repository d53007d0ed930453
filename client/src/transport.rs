//! Connections to one broker, tuned for bulk transfer, and the errors that their failures map to.

use std::error::Error as StdError;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use rustls::CertificateError;
use tidelog_proto::framing::{FRAME_BYTES, WINDOW_BYTES};
use tidelog_proto::v1::accounts_client::AccountsClient;
use tidelog_proto::v1::admin_client::AdminClient;
use tidelog_proto::v1::groups_client::GroupsClient;
use tidelog_proto::v1::log_client::LogClient;
use tidelog_proto::v1::queues_client::QueuesClient;
use tidelog_proto::v1::transactions_client::TransactionsClient;
use tonic::transport::{ClientTlsConfig, Endpoint, Uri};
use tonic::{Code, ConnectError, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::channel::{CONNECT_TIMEOUT, Channel};
use crate::{Error, ErrorKind, Result};

/// How long the first answer may take with a login, which may have to wait behind failed logins.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection that has been silent this long is pinged.
const PING_INTERVAL: Duration = Duration::from_secs(10);
/// A connection whose ping goes unanswered this long is broken.
const PING_TIMEOUT: Duration = Duration::from_secs(20);
/// The largest reply. It is far above the default limit on a batch, since a log can hold batches
/// from a time when that limit was higher.
pub(crate) const MAX_REPLY_BYTES: usize = 1 << 30;

/// Whether a call changes anything, which decides what a lost reply means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Reads,
    /// The call is idempotent: making it twice has the same effect as making it once.
    Overwrites,
    Writes,
    /// The call writes, and has no deadline because its duration depends on the amount of data.
    WritesSlowly,
}

/// A broker's address and login, and a connection to it.
#[derive(Clone, Debug)]
pub(crate) struct Transport {
    pub address: Arc<str>,
    endpoint: Endpoint,
    tls: Option<Arc<ClientTlsConfig>>,
    authorization: Option<HeaderValue>,
    /// The connection for unary calls, which reconnects by itself.
    shared: Channel,
}

impl Transport {
    /// Checks the form of `address`. The first call connects.
    pub(crate) fn new(
        address: &str,
        tls: Option<ClientTlsConfig>,
        authorization: Option<HeaderValue>,
    ) -> Result<Transport> {
        let uri = parse(if tls.is_some() { "https" } else { "http" }, address)?;
        // A certificate names an IPv6 address without its brackets.
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let mut endpoint = Endpoint::from(uri)
            .max_frame_size(FRAME_BYTES)
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT);
        if let Some(tls) = tls.clone() {
            let tls = tls.domain_name(host).timeout(CONNECT_TIMEOUT);
            endpoint = endpoint.tls_config(tls).map_err(|error| {
                let cause = causes(&error).last().unwrap_or(&error);
                let why = match cause.downcast_ref() {
                    Some(rustls::Error::InconsistentKeys(_)) => {
                        "the client's key is not the key of its certificate".to_owned()
                    }
                    _ => cause.to_string(),
                };
                ErrorKind::InvalidArgument.because(format!("cannot use TLS: {why}"))
            })?;
        }
        let shared = Channel::new(&endpoint, authorization.clone());
        let (address, tls) = (address.into(), tls.map(Arc::new));
        Ok(Transport { address, endpoint, tls, authorization, shared })
    }

    /// Returns a transport to another broker, with the same TLS and login.
    pub(crate) fn to(&self, address: &str) -> Result<Transport> {
        Transport::new(address, self.tls.as_deref().cloned(), self.authorization.clone())
    }

    /// Returns a transport to the same broker with a new connection.
    pub(crate) fn another(&self) -> Transport {
        Transport { shared: self.dedicated_channel(), ..self.clone() }
    }

    pub(crate) async fn health(&self) -> Result<()> {
        let (mut health, request) =
            (HealthClient::new(self.channel()), HealthCheckRequest::default());
        if self.first_call(health.check(request)).await?.status() == ServingStatus::Serving {
            return Ok(());
        }
        Err(ErrorKind::Unavailable.because(format!(
            "the broker at {} is not serving: it is starting or shutting down",
            self.address
        )))
    }

    pub(crate) fn channel(&self) -> Channel {
        self.shared.clone()
    }

    pub(crate) fn admin(&self) -> AdminClient<Channel> {
        AdminClient::new(self.channel()).max_decoding_message_size(MAX_REPLY_BYTES)
    }

    pub(crate) fn accounts(&self) -> AccountsClient<Channel> {
        AccountsClient::new(self.channel()).max_decoding_message_size(MAX_REPLY_BYTES)
    }

    pub(crate) fn groups(&self) -> GroupsClient<Channel> {
        GroupsClient::new(self.channel()).max_decoding_message_size(MAX_REPLY_BYTES)
    }

    pub(crate) fn transactions(&self) -> TransactionsClient<Channel> {
        TransactionsClient::new(self.channel()).max_decoding_message_size(MAX_REPLY_BYTES)
    }

    pub(crate) fn queues(&self) -> QueuesClient<Channel> {
        QueuesClient::new(self.channel()).max_decoding_message_size(MAX_REPLY_BYTES)
    }

    pub(crate) fn log(&self) -> LogClient<Channel> {
        LogClient::new(self.channel()).max_decoding_message_size(MAX_REPLY_BYTES)
    }

    /// Opens another connection, so that a busy or stalled stream delays no other call.
    pub(crate) fn dedicated_channel(&self) -> Channel {
        Channel::new(&self.endpoint, self.authorization.clone())
    }

    /// Awaits the first call on a connection. It has a timeout, because a peer that is not a broker
    /// may never answer.
    pub(crate) async fn first_call<T>(
        &self,
        call: impl Future<Output = Result<tonic::Response<T>, Status>>,
    ) -> Result<T> {
        let max_wait = if self.authorization.is_some() { LOGIN_TIMEOUT } else { CONNECT_TIMEOUT };
        match tokio::time::timeout(max_wait, call).await {
            Ok(Ok(reply)) => Ok(reply.into_inner()),
            Ok(Err(status)) => Err(tidelog_proto::from_status(&status).unwrap_or_else(|| {
                self.unreachable(root_cause(&status), certificate_error(&status))
            })),
            Err(_) => Err(self.unreachable(format_args!("no answer in {max_wait:?}"), None)),
        }
    }

    /// The error for a call that failed with `status`.
    pub(crate) fn error(&self, effect: Effect, status: &Status) -> Error {
        if let Some(refusal) = tidelog_proto::from_status(status) {
            return refusal;
        }
        let (address, cause) = (&self.address, root_cause(status));
        if causes(status).any(|cause| cause.is::<ConnectError>()) {
            return self.unreachable(cause, certificate_error(status));
        }
        match (status.code(), effect) {
            (Code::Unimplemented, _) => ErrorKind::InvalidArgument
                .because(format!("the broker at {address} does not know this call; upgrade it")),
            _ => self.unanswered(effect, cause),
        }
    }

    /// The error for a call that was sent, and whose answer will not come.
    pub(crate) fn unanswered(&self, effect: Effect, cause: impl Display) -> Error {
        match effect {
            Effect::Reads => self.disconnected(cause),
            _ => self.outcome_unknown(cause),
        }
    }

    pub(crate) fn timed_out(&self, effect: Effect, after: Duration) -> Error {
        let message = format!("the broker at {} did not answer in {after:?}", self.address);
        match effect {
            Effect::Reads => ErrorKind::Unavailable.because(message),
            _ => ErrorKind::OutcomeUnknown
                .because(format!("{message}, so the write may or may not be stored")),
        }
    }

    /// The error for a broken connection when no write was in flight.
    pub(crate) fn disconnected(&self, cause: impl Display) -> Error {
        ErrorKind::Unavailable
            .because(format!("lost the connection to the broker at {}: {cause}", self.address))
    }

    /// The error for a write whose reply was lost.
    pub(crate) fn outcome_unknown(&self, cause: impl Display) -> Error {
        ErrorKind::OutcomeUnknown.because(format!(
            "lost the connection to the broker at {} before it answered, so the write may or may \
             not have been stored: {cause}",
            self.address
        ))
    }

    fn unreachable(&self, cause: impl Display, certificate: Option<&CertificateError>) -> Error {
        let has_tls = self.endpoint.uri().scheme_str() == Some("https");
        let advice = match certificate {
            // This is how `rustls` reports a certificate that is not fit for a server.
            Some(CertificateError::Other(_)) => {
                "if its certificate is an authority's, make one with basicConstraints=CA:FALSE"
            }
            Some(CertificateError::Expired | CertificateError::ExpiredContext { .. }) => {
                "its certificate has to be renewed"
            }
            Some(_) => {
                "its certificate has to be for that host, and from an authority that is trusted"
            }
            None if has_tls => {
                "check that one is running, that this is its gRPC address, that it uses TLS, and whether it wants a client certificate"
            }
            None => {
                "check that one is running and that this is its gRPC address, and whether it uses TLS"
            }
        };
        ErrorKind::Unavailable
            .because(format!("cannot reach a broker at {}: {cause}; {advice}", self.address))
    }
}

fn parse(scheme: &str, address: &str) -> Result<Uri> {
    let uri = format!("{scheme}://{address}").parse::<Uri>().ok().filter(|uri| {
        let (Some(host), Some(port)) = (uri.host(), uri.port()) else { return false };
        !host.is_empty() && address == format!("{host}:{}", port.as_str())
    });
    uri.ok_or_else(|| {
        ErrorKind::InvalidArgument.because(format!(
            "{address:?} is not a broker's address; give HOST:PORT, such as 127.0.0.1:7470"
        ))
    })
}

fn causes(error: &impl StdError) -> impl Iterator<Item = &(dyn StdError + 'static)> {
    std::iter::successors(error.source(), |&cause| cause.source())
}

/// What was wrong with the broker's certificate, if that is why the call failed.
fn certificate_error(status: &Status) -> Option<&CertificateError> {
    causes(status).find_map(|cause| {
        // An I/O error does not give the error that it wraps as its source.
        match cause.downcast_ref::<std::io::Error>()?.get_ref()?.downcast_ref()? {
            rustls::Error::InvalidCertificate(why) => Some(why),
            _ => None,
        }
    })
}

/// The innermost reason, since the layers above it say little more than "transport error".
pub(crate) fn root_cause(status: &Status) -> String {
    match causes(status).last() {
        Some(cause) => cause.to_string(),
        None if status.message().is_empty() => status.code().to_string(),
        None => status.message().escape_debug().to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_a_host_and_a_port_and_nothing_else() {
        for good in ["127.0.0.1:7470", "localhost:1", "[::1]:7470"] {
            assert!(parse("http", good).is_ok(), "{good}");
        }
        for bad in ["", "host", ":7470", "host:", "host:99999", "http://host:1", "a:1/b", "u@a:1"] {
            assert_eq!(parse("http", bad).unwrap_err().kind(), ErrorKind::InvalidArgument, "{bad}");
        }
    }
}
