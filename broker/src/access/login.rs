//! Logging in. A login holds only for as long as what it was made with does.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use base64::prelude::{BASE64_STANDARD, Engine};
use tidelog_protocol::{Error, ErrorKind, Result, Timestamp};

use super::quota::Buckets;
use super::{Access, Principal};
use tidelog_coordinator::accounts::{Accounts, Hash, Mismatch, User, Verifier, id_in};

pub enum Credentials {
    Password { user: String, password: String },
    Token(String),
}

#[derive(Clone)]
pub(super) struct Login {
    pub user: Arc<str>,
    pub proof: Proof,
    /// When its session ends, if it has one. Logging out moves that.
    pub until: Option<Arc<AtomicI64>>,
    pub buckets: Arc<Buckets>,
}

#[derive(Clone)]
pub(super) enum Proof {
    Password { version: u64 },
    Token { id: Arc<str> },
    Certificate,
}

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
            let pair = scheme
                .eq_ignore_ascii_case("basic")
                .then(|| BASE64_STANDARD.decode(rest.trim()))?;
            let pair = String::from_utf8(pair.ok()?).ok()?;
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
    pub fn user_in<'a>(
        &self,
        accounts: &'a Accounts,
        now: impl Fn() -> Timestamp,
    ) -> Result<&'a User> {
        let user = accounts.user(&self.user);
        let why = match (user, &self.proof) {
            (None, _) => "its user has been deleted",
            _ if self.until.as_ref().is_some_and(|end| now().0 >= end.load(Relaxed)) => {
                "its session is over"
            }
            (Some(user), Proof::Password { version }) if user.password_version != *version => {
                "its password has been changed"
            }
            (_, Proof::Token { id })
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
        Access(Arc::new(Principal {
            control: self.0.control.clone(),
            origin: self.0.origin,
            login,
        }))
    }

    fn admit_as(&self, user: &str, proof: Proof, method: &str) -> Access {
        let buckets = self.control().quotas.of(user);
        let access =
            self.with_login(Some(Login { user: user.into(), proof, until: None, buckets }));
        access.audit_login(user, method, None);
        access
    }

    /// Logs in the user whom a verified certificate names. If there is none, nothing changes.
    pub fn with_certificate(&self, name: &str) -> Access {
        match self.broker().accounts.with(|accounts| accounts.user(name).is_some()) {
            true => self.admit_as(name, Proof::Certificate, "certificate"),
            false => self.clone(),
        }
    }

    /// An open broker has nothing to check them against, and needs none.
    pub async fn log_in(&self, credentials: Credentials) -> Result<Access> {
        match credentials {
            _ if self.control().is_open() => Ok(self.with_login(None)),
            Credentials::Password { user, password } => {
                let (verifiers, version) = self.verifiers(&user, None);
                let check = move || {
                    // A success is the least of the outcomes, and then a password that is outdated.
                    let outcomes = verifiers.iter().map(|it| it.check(&password));
                    outcomes.min().unwrap_or(Err(Mismatch::Wrong))
                };
                self.attempt(&user, "password", check).await?;
                Ok(self.admit_as(&user, Proof::Password { version }, "password"))
            }
            Credentials::Token(text) => {
                let now = self.now();
                // It cannot be guessed, so a right one need not wait behind wrong ones.
                let user = match self
                    .broker()
                    .accounts
                    .with(|it| Some(it.token_by_text(&text, now)?.user.clone()))
                {
                    Some(user) => user,
                    None => self.attempt("", "token", || Err(Mismatch::Wrong)).await?,
                };
                Ok(self.admit_as(&user, Proof::Token { id: id_in(&text).into() }, "token"))
            }
        }
    }

    /// The salt and the iterations with which a SCRAM client is to make its proof.
    pub fn challenge(&self, user: &str, hash: Hash) -> (Vec<u8>, u32) {
        let verifier = self.verifiers(user, Some(hash)).0.swap_remove(0);
        (verifier.salt, verifier.iterations)
    }

    /// Ends a SCRAM exchange, and returns the broker's signature of it too.
    pub async fn log_in_by_proof(
        &self,
        user: &str,
        hash: Hash,
        exchange: String,
        proof: Vec<u8>,
    ) -> Result<(Access, Vec<u8>)> {
        let (verifiers, version) = self.verifiers(user, Some(hash));
        let check = move || verifiers[0].verify_proof(exchange.as_bytes(), &proof);
        let signature = self.attempt(user, "scram", check).await?;
        Ok((self.admit_as(user, Proof::Password { version }, "scram"), signature))
    }

    /// Text that nobody can guess.
    pub fn nonce(&self) -> String {
        format!("{:032x}", self.broker().env().random.bits())
    }

    /// Those worth trying, of which there is at least one, and their version.
    fn verifiers(&self, name: &str, hash: Option<Hash>) -> (Vec<Verifier>, u64) {
        let decoy =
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
            Some((verifiers, user.password_version))
        });
        real.unwrap_or((vec![decoy], 0))
    }

    /// Makes one `check` of a secret, when it is the caller's turn.
    async fn attempt<T: Send + 'static>(
        &self,
        user: &str,
        method: &'static str,
        check: impl FnOnce() -> Result<T, Mismatch> + Send + 'static,
    ) -> Result<T> {
        let user = super::audit::clip(user).to_owned();
        let turn = self.screen(self.control().attempts.turn(self.address().ip(), &user).await)?;
        // Hanging up must not keep a failure from being counted.
        let checked = self.run(move |this| {
            let outcome = check();
            let mismatch = outcome.as_ref().err().copied();
            this.control().attempts.note(turn, mismatch);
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
