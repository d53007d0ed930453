//! Logging in with a password, a SCRAM exchange, a token or a client certificate.
//!
//! A [`Login`] remembers how it was made, and is checked against the accounts on every request. It
//! stops working as soon as its user is deleted, its password is changed, its token is revoked or
//! expires, or its session ends.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use tidelog_coordinator::accounts::{Accounts, Hash, Mismatch, User, Verifier, id_in};
use tidelog_protocol::{Error, ErrorKind, Result, Timestamp};

use super::quota::Buckets;
use super::{Access, Principal};

pub enum Credentials {
    Password { user: String, password: String },
    Token(String),
}

#[derive(Clone)]
pub(super) struct Login {
    pub user: Arc<str>,
    pub method: LoginMethod,
    /// For a browser session, when the session ends, in milliseconds since the Unix epoch. Clones
    /// share this time, so logging out ends all of them by moving it into the past.
    pub session_end: Option<Arc<AtomicI64>>,
    pub buckets: Arc<Buckets>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum LoginMethod {
    Password { version: u64 },
    Token { id: Arc<str> },
    Certificate,
}

/// The verifiers that a secret is checked against, of which there is always at least one.
struct Candidates {
    verifiers: Vec<Verifier>,
    /// The version of the user's password.
    version: u64,
}

/// The error for a caller who has not logged in to a broker that has users.
pub(super) fn needed() -> Error {
    ErrorKind::Unauthenticated
        .because("the broker needs a login: give a user and a password, or a token")
}

impl Credentials {
    /// Reads the value of an `authorization` header.
    pub fn parse(header: &[u8]) -> Result<Credentials> {
        let parse = || {
            let (scheme, rest) = str::from_utf8(header).ok()?.trim().split_once(' ')?;
            if scheme.eq_ignore_ascii_case("bearer") {
                return Some(Credentials::Token(rest.trim().to_owned()));
            }
            let encoded = scheme.eq_ignore_ascii_case("basic").then_some(rest.trim())?;
            let pair = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
            let (user, password) = pair.split_once(':')?;
            Some(Credentials::Password { user: user.to_owned(), password: password.to_owned() })
        };
        parse().ok_or_else(|| {
            ErrorKind::Unauthenticated
                .because("authorization is `Bearer TOKEN`, or `Basic` and USER:PASSWORD in base64")
        })
    }
}

impl Login {
    /// Returns the login's user, or an error if the login is no longer valid.
    pub fn user_in<'a>(
        &self,
        accounts: &'a Accounts,
        now: impl Fn() -> Timestamp,
    ) -> Result<&'a User> {
        let user = accounts.user(&self.user);
        let why = match (user, &self.method) {
            (None, _) => "its user has been deleted",
            _ if self.session_end.as_ref().is_some_and(|end| now().0 >= end.load(Relaxed)) => {
                "its session is over"
            }
            (Some(user), LoginMethod::Password { version })
                if user.password_version != *version =>
            {
                "its password has been changed"
            }
            (_, LoginMethod::Token { id })
                if !accounts.token(id).is_some_and(|it| it.is_alive(now())) =>
            {
                "its token has been revoked, or has expired"
            }
            (Some(user), _) => return Ok(user),
        };
        Err(ErrorKind::Unauthenticated.because(format!("the login no longer holds: {why}")))
    }
}

impl Access {
    pub(super) fn with_login(&self, login: Option<Login>) -> Access {
        let (control, origin) = (self.0.control.clone(), self.0.origin);
        Access(Arc::new(Principal { control, origin, login }))
    }

    fn admit_as(&self, user: &str, method: LoginMethod, audit_name: &str) -> Access {
        let buckets = self.control().quotas.of(user);
        let access =
            self.with_login(Some(Login { user: user.into(), method, session_end: None, buckets }));
        access.audit_login(user, audit_name, None);
        access
    }

    /// Logs in the user whom a verified certificate names. If there is no such user, the caller's
    /// access stays as it is.
    pub fn with_certificate(&self, name: &str) -> Access {
        match self.broker().accounts.with(|accounts| accounts.user(name).is_some()) {
            true => self.admit_as(name, LoginMethod::Certificate, "certificate"),
            false => self.clone(),
        }
    }

    /// Logs in with a password or a token. A broker without users ignores the credentials.
    pub async fn log_in(&self, credentials: Credentials) -> Result<Access> {
        match credentials {
            _ if self.control().is_open() => Ok(self.with_login(None)),
            Credentials::Password { user, password } => {
                let Candidates { verifiers, version } = self.candidates(&user, None);
                let check = move || {
                    // `min` picks the best outcome: a success, then an outdated password, then a
                    // wrong one.
                    let outcomes = verifiers.iter().map(|it| it.check(&password));
                    outcomes.min().unwrap_or(Err(Mismatch::Wrong))
                };
                self.attempt(&user, "password", check).await?;
                Ok(self.admit_as(&user, LoginMethod::Password { version }, "password"))
            }
            Credentials::Token(text) => {
                let now = self.now();
                // A token cannot be guessed, so a valid one is accepted without waiting behind
                // failed attempts.
                let owner = |it: &Accounts| Some(it.token_by_text(&text, now)?.user.clone());
                let user = match self.broker().accounts.with(owner) {
                    Some(user) => user,
                    None => self.attempt("", "token", || Err(Mismatch::Wrong)).await?,
                };
                Ok(self.admit_as(&user, LoginMethod::Token { id: id_in(&text).into() }, "token"))
            }
        }
    }

    /// The salt and the iterations with which a SCRAM client is to make its proof.
    pub fn challenge(&self, user: &str, hash: Hash) -> (Vec<u8>, u32) {
        let verifier = self.candidates(user, Some(hash)).verifiers.swap_remove(0);
        (verifier.salt, verifier.iterations)
    }

    /// Logs in with the client's proof of a SCRAM exchange. Also returns the broker's signature of
    /// the exchange.
    pub async fn log_in_by_proof(
        &self,
        user: &str,
        hash: Hash,
        exchange: String,
        proof: Vec<u8>,
    ) -> Result<(Access, Vec<u8>)> {
        let Candidates { verifiers, version } = self.candidates(user, Some(hash));
        let check = move || verifiers[0].verify_proof(exchange.as_bytes(), &proof);
        let signature = self.attempt(user, "scram", check).await?;
        Ok((self.admit_as(user, LoginMethod::Password { version }, "scram"), signature))
    }

    /// Returns 128 random bits as text.
    pub fn nonce(&self) -> String {
        format!("{:032x}", self.broker().env().random.bits())
    }

    /// The user's verifier for `hash`, or without a hash, one verifier for each password that the
    /// user may have. If there is none, a dummy takes its place, so that a caller cannot tell which
    /// users exist.
    fn candidates(&self, name: &str, hash: Option<Hash>) -> Candidates {
        let dummy =
            self.broker().accounts.with(|it| it.dummy_verifier(hash.unwrap_or(Hash::Sha256), name));
        let real = self.broker().accounts.with(|accounts| {
            let user = accounts.user(name)?;
            let verifiers = match hash {
                Some(hash) => vec![user.verifier(hash)?.clone()],
                None if user.has_separate_passwords && !user.verifiers.is_empty() => {
                    user.verifiers.clone()
                }
                None => vec![user.verifiers.first()?.clone()],
            };
            Some(Candidates { verifiers, version: user.password_version })
        });
        real.unwrap_or(Candidates { verifiers: vec![dummy], version: 0 })
    }

    /// Runs one `check` of a secret after any delay that earlier failures have earned, and records
    /// the outcome.
    async fn attempt<T: Send + 'static>(
        &self,
        user: &str,
        method: &'static str,
        check: impl FnOnce() -> Result<T, Mismatch> + Send + 'static,
    ) -> Result<T> {
        let user = super::audit::clip(user).to_owned();
        let permit =
            self.screen(self.control().attempts.wait_for_permit(self.address().ip(), &user).await)?;
        // The outcome is recorded on the thread that checks, so a failure counts even if the client
        // hangs up.
        let checked = self.run(move |this| {
            let outcome = check();
            let mismatch = outcome.as_ref().err().copied();
            this.control().attempts.record(permit, mismatch);
            if mismatch.is_some() {
                this.audit_login(&user, method, mismatch);
            }
            outcome
        });
        let why = match method {
            "token" => "the token is wrong, or has been revoked, or has expired",
            _ if self.control().is_open() => "the broker has no users; connect without a login",
            _ => "the user or the password is wrong",
        };
        self.screen(checked.await.map_err(|_| ErrorKind::Unauthenticated.because(why)))
    }
}
