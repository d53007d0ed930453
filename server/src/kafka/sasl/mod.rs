//! One connection's login: PLAIN (RFC 4616), or SCRAM with SHA-256 or SHA-512. Until that has
//! succeeded, any other request closes the connection, as in Kafka. A certificate needs none.

mod scram;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::ApiKey;
use parking_lot::Mutex;
use tidelog_protocol::{Error, ErrorKind, Result};

use super::error::{Refusal, api_name};
use crate::net::Authenticator;
use scram::Exchange;
use tidelog_broker::access::{Access, Credentials};
use tidelog_coordinator::accounts::Hash;

pub const MECHANISMS: [(&str, Option<Hash>); 3] =
    [("SCRAM-SHA-256", Some(Hash::Sha256)), ("SCRAM-SHA-512", Some(Hash::Sha512)), ("PLAIN", None)];

pub struct Login {
    authenticator: Authenticator,
    caller: Mutex<Access>,
    stage: Mutex<Stage>,
    framing: Mutex<Framing>,
}

/// How the client sends its SASL messages.
#[derive(Clone, Copy, PartialEq)]
pub enum Framing {
    /// In SaslAuthenticate requests.
    Requests,
    /// Each after its length alone. There is then no way to tell the client why it has failed.
    Bare,
}

enum Stage {
    Fresh,
    /// SCRAM with this hash, or else PLAIN.
    Chosen(Option<Hash>),
    Challenged(Exchange),
    Done,
    /// The connection is closed once the client has been told why.
    Failed(String),
}

impl Login {
    pub async fn new(authenticator: Authenticator) -> Login {
        let caller =
            authenticator.identify(None).await.unwrap_or_else(|_| authenticator.anonymous.clone());
        let (stage, framing) = (Mutex::new(Stage::Fresh), Mutex::new(Framing::Requests));
        Login { authenticator, caller: Mutex::new(caller), stage, framing }
    }

    /// Whether the next frame is a SASL message, and no request.
    pub fn expects_bare_message(&self) -> bool {
        *self.framing.lock() == Framing::Bare
            && matches!(*self.stage.lock(), Stage::Chosen(_) | Stage::Challenged(_))
    }

    /// Who sends this request, unless the connection has to be closed for it.
    pub fn caller_of(&self, key: i16) -> Result<Access, String> {
        let caller = self.caller.lock().clone();
        let is_greeting = [ApiKey::ApiVersions, ApiKey::SaslHandshake, ApiKey::SaslAuthenticate]
            .iter()
            .any(|it| *it as i16 == key);
        match caller.check_login() {
            Err(why) if !is_greeting => Err(format!("it sent {}, but {why}", api_name(key))),
            _ => Ok(caller),
        }
    }

    /// Fails once the connection has to be closed.
    pub fn check(&self) -> Result<(), String> {
        match &*self.stage.lock() {
            Stage::Failed(why) => Err(format!("its login failed: {why}")),
            _ => Ok(()),
        }
    }

    fn fail(&self, code: Code, why: impl ToString) -> Refusal {
        *self.stage.lock() = Stage::Failed(why.to_string());
        Refusal::because(code, why)
    }

    pub fn choose(&self, mechanism: &str, framing: Framing) -> Result<(), Refusal> {
        let Some((_, hash)) = MECHANISMS.iter().find(|(name, _)| *name == mechanism) else {
            return Err(self.fail(
                Code::UnsupportedSaslMechanism,
                "it asked for a mechanism other than SCRAM or PLAIN",
            ));
        };
        *self.framing.lock() = framing;
        let before = std::mem::replace(&mut *self.stage.lock(), Stage::Chosen(*hash));
        match before {
            Stage::Fresh => Ok(()),
            _ => Err(self.fail(Code::IllegalSaslState, "it began a second login")),
        }
    }

    /// Takes the client's next message, and returns the broker's.
    pub async fn step(&self, message: &[u8]) -> Result<String, Refusal> {
        let stage = std::mem::replace(&mut *self.stage.lock(), Stage::Done);
        if !matches!(stage, Stage::Chosen(_) | Stage::Challenged(_)) {
            return Err(self.fail(Code::IllegalSaslState, "it sent credentials out of turn"));
        }
        self.advance(stage, message)
            .await
            .map_err(|why| self.fail(Code::SaslAuthenticationFailed, why))
    }

    async fn advance(&self, stage: Stage, message: &[u8]) -> Result<String> {
        let (stranger, message) =
            (&self.authenticator.anonymous, str::from_utf8(message).map_err(|_| malformed())?);
        let (access, reply) = match stage {
            Stage::Chosen(Some(hash)) => {
                let (exchange, challenge) = Exchange::begin(stranger, hash, message)?;
                *self.stage.lock() = Stage::Challenged(exchange);
                return Ok(challenge);
            }
            Stage::Challenged(exchange) => exchange.finish(stranger, message).await?,
            _ => (stranger.log_in(plain(message)?).await?, String::new()),
        };
        *self.caller.lock() = self.authenticator.admit(access)?;
        Ok(reply)
    }
}

fn plain(message: &str) -> Result<Credentials> {
    let [acting_as, user, password] = message.split('\0').collect::<Vec<_>>()[..] else {
        return Err(malformed());
    };
    check_acting_as(acting_as, user)?;
    Ok(Credentials::Password { user: user.to_owned(), password: password.to_owned() })
}

fn check_acting_as(other: &str, user: &str) -> Result<()> {
    if other.is_empty() || other == user {
        return Ok(());
    }
    Err(ErrorKind::Unauthenticated.because("no user can act as another"))
}

fn malformed() -> Error {
    ErrorKind::Unauthenticated.because("the SASL message is malformed")
}
