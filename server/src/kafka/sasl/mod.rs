//! One connection's login: PLAIN (RFC 4616), or SCRAM with SHA-256 or SHA-512. Until the login has
//! succeeded, any request but SASL's own and ApiVersions closes the connection, as in Kafka. A client
//! whose TLS certificate names a user is logged in from the start.

mod scram;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::ApiKey;
use parking_lot::Mutex;
use tidelog_broker::access::{Access, Credentials};
use tidelog_coordinator::accounts::Hash;
use tidelog_protocol::Result;

use super::error::{Fatal, Refusal, api_name};
use crate::net::Authenticator;
use scram::{Exchange, check_acting_as, malformed};

pub const MECHANISMS: [(&str, Option<Hash>); 3] =
    [("SCRAM-SHA-256", Some(Hash::Sha256)), ("SCRAM-SHA-512", Some(Hash::Sha512)), ("PLAIN", None)];

pub struct Login {
    authenticator: Authenticator,
    access: Mutex<Access>,
    stage: Mutex<Stage>,
    framing: Mutex<Framing>,
}

/// How the client sends its SASL messages.
#[derive(Clone, Copy, PartialEq)]
pub enum Framing {
    /// In SaslAuthenticate requests.
    Requests,
    /// As bare frames, each a length and a message. The client then cannot be told why it failed.
    Bare,
}

enum Stage {
    Fresh,
    /// The client has chosen SCRAM with this hash, or else PLAIN.
    Chosen(Option<Hash>),
    Challenged(Exchange),
    Done,
    /// The connection is to be closed. The client is first told why, if its [`Framing`] allows.
    Failed(String),
}

impl Login {
    pub async fn new(authenticator: Authenticator) -> Login {
        let access =
            authenticator.identify(None).await.unwrap_or_else(|_| authenticator.anonymous.clone());
        let (stage, framing) = (Mutex::new(Stage::Fresh), Mutex::new(Framing::Requests));
        Login { authenticator, access: Mutex::new(access), stage, framing }
    }

    /// Whether the next frame is a bare SASL message instead of a request.
    pub fn expects_bare_message(&self) -> bool {
        *self.framing.lock() == Framing::Bare
            && matches!(*self.stage.lock(), Stage::Chosen(_) | Stage::Challenged(_))
    }

    /// The access that a request runs with. Fails if the API needs a login and there is none.
    pub fn access_for(&self, key: i16) -> Result<Access, Fatal> {
        let access = self.access.lock().clone();
        let before_login = [ApiKey::ApiVersions, ApiKey::SaslHandshake, ApiKey::SaslAuthenticate];
        match access.check_login() {
            Err(why) if !before_login.iter().any(|it| *it as i16 == key) => {
                Err(Fatal::Protocol(format!("it sent {}, but {why}", api_name(key))))
            }
            _ => Ok(access),
        }
    }

    /// Fails once a login has failed, since the connection then has to be closed.
    pub fn check(&self) -> Result<(), Fatal> {
        match &*self.stage.lock() {
            Stage::Failed(why) => Err(Fatal::Protocol(format!("its login failed: {why}"))),
            _ => Ok(()),
        }
    }

    fn fail(&self, code: Code, why: impl ToString) -> Refusal {
        *self.stage.lock() = Stage::Failed(why.to_string());
        Refusal::because(code, why)
    }

    pub fn choose(&self, mechanism: &str, framing: Framing) -> Result<(), Refusal> {
        let Some((_, hash)) = MECHANISMS.iter().find(|(name, _)| *name == mechanism) else {
            let why = "it asked for a mechanism other than SCRAM or PLAIN";
            return Err(self.fail(Code::UnsupportedSaslMechanism, why));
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
        let reply = self.advance(stage, message).await;
        reply.map_err(|why| self.fail(Code::SaslAuthenticationFailed, why))
    }

    async fn advance(&self, stage: Stage, message: &[u8]) -> Result<String> {
        let anonymous = &self.authenticator.anonymous;
        let message = str::from_utf8(message).map_err(|_| malformed())?;
        let (access, reply) = match stage {
            Stage::Chosen(Some(hash)) => {
                let (exchange, challenge) = Exchange::begin(anonymous, hash, message)?;
                *self.stage.lock() = Stage::Challenged(exchange);
                return Ok(challenge);
            }
            Stage::Challenged(exchange) => exchange.finish(anonymous, message).await?,
            _ => (anonymous.log_in(plain(message)?).await?, String::new()),
        };
        *self.access.lock() = self.authenticator.admit(access)?;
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
