//! Tokens, which log a user in without a password.
//!
//! A token's text is `tl_`, the token's id, `_` and 256 random bits. The text is shown once, when
//! the token is created, and the broker stores only a salted hash of it.

use std::time::Duration;

use tidelog_protocol::{ErrorKind, Result, Timestamp};

use super::secret::{Hash, is_same};
use super::{Accounts, Key};
use crate::catalog::check_label;
use crate::state::Changes;

const PREFIX: &str = "tl_";
const MAX_TOKENS_PER_USER: usize = 100;

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct Token {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub user: String,
    #[prost(string, tag = "3")]
    pub note: String,
    #[prost(int64, tag = "4")]
    pub create_time: i64,
    #[prost(int64, optional, tag = "5")]
    pub expire_time: Option<i64>,
    #[prost(bytes, tag = "6")]
    salt: Vec<u8>,
    #[prost(bytes, tag = "7")]
    digest: Vec<u8>,
}

#[derive(Clone)]
pub struct NewToken {
    pub user: String,
    pub note: String,
    pub ttl: Option<Duration>,
}

impl Token {
    pub fn is_alive(&self, now: Timestamp) -> bool {
        self.expire_time.is_none_or(|end| now.0 < end)
    }
}

/// Returns the id in a token's text, or all of `text` if it does not have the form of a token.
pub fn id_in(text: &str) -> &str {
    text.strip_prefix(PREFIX).and_then(|rest| rest.split('_').next()).unwrap_or(text)
}

impl Accounts {
    /// Returns the token that has this text, unless it has expired.
    pub fn token_by_text(&self, text: &str, now: Timestamp) -> Option<&Token> {
        let token = self.tokens.get(id_in(text)).filter(|it| it.is_alive(now))?;
        is_same(&Hash::Sha256.sign(&token.salt, text.as_bytes()), &token.digest).then_some(token)
    }

    /// Creates a token, and returns it with its secret text. This also deletes the user's expired
    /// tokens.
    pub fn create_token(
        &self,
        id: String,
        NewToken { user, note, ttl }: NewToken,
        now: Timestamp,
        mut random: impl FnMut() -> u128,
        changes: &mut Changes,
    ) -> Result<(Token, String)> {
        self.existing(&user)?;
        if !note.is_empty() {
            check_label("a token's note", &note)?;
        }
        let own = self.tokens().filter(|it| it.user == user);
        let (alive, expired): (Vec<_>, Vec<_>) = own.partition(|it| it.is_alive(now));
        if alive.len() >= MAX_TOKENS_PER_USER {
            return Err(ErrorKind::LimitReached.because(format!(
                "user {user:?} has {MAX_TOKENS_PER_USER} tokens, which is the most; revoke one"
            )));
        }
        expired.iter().for_each(|it| changes.delete(&Key::Token(&it.id).encode()));

        let text = format!("{PREFIX}{id}_{:032x}{:032x}", random(), random());
        assert!(id_in(&text) == id, "a token is looked up by the id in its text");
        let salt = random().to_le_bytes().to_vec();
        let digest = Hash::Sha256.sign(&salt, text.as_bytes());
        let expire_time =
            ttl.map(|ttl| now.0.saturating_add(ttl.as_millis().try_into().unwrap_or(i64::MAX)));
        let token = Token { id, user, note, create_time: now.0, expire_time, salt, digest };
        changes.put(&Key::Token(&token.id).encode(), &token);
        Ok((token, text))
    }

    /// Deletes a token. If an `owner` is given, another user's token is reported as not found.
    pub fn revoke_token(&self, id: &str, owner: Option<&str>, changes: &mut Changes) -> Result<()> {
        // What was given may be a mistyped secret, so the message does not repeat it.
        let unknown =
            || ErrorKind::TokenNotFound.because("no token has that id; see `tidelog token list`");
        let is_own = |token: &&Token| owner.is_none_or(|owner| token.user == owner);
        self.token(id).filter(is_own).ok_or_else(unknown)?;
        changes.delete(&Key::Token(id).encode());
        Ok(())
    }
}
