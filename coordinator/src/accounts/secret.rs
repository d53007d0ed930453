//! Salted hashes of passwords. Nothing that is stored here is enough to log in with, and secrets
//! are compared in constant time.
//!
//! A password is stored as a [`Verifier`], which holds SCRAM's `StoredKey` and `ServerKey` (RFC
//! 5802). The same verifier checks a password that is sent in plain text.
//!
//! A new password keeps the salt of the one that it replaces, and its verifier remembers the old
//! `StoredKey`. A client that still uses the old password is refused, but the broker can tell it
//! from somebody who is guessing.

use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use aws_lc_rs::{digest, hmac, pbkdf2};
use subtle::ConstantTimeEq;
use tidelog_protocol::{ErrorKind, Result};

/// The iteration counts that Kafka allows, and that its clients therefore accept. A new password
/// gets the highest.
const ITERATIONS: RangeInclusive<u32> = 4096..=16384;
const MAX_PASSWORD_BYTES: usize = 1024;
const MAX_SALT_BYTES: usize = 256;
const MAX_FORMER_KEYS: usize = 3;

/// A SCRAM hash function. The numbers are Kafka's ids for the mechanisms, and are stored on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, prost::Enumeration)]
#[repr(i32)]
pub enum Hash {
    Sha256 = 1,
    Sha512 = 2,
}

impl Hash {
    pub const ALL: [Hash; 2] = [Hash::Sha256, Hash::Sha512];

    fn hmac(self) -> hmac::Algorithm {
        match self {
            Hash::Sha256 => hmac::HMAC_SHA256,
            Hash::Sha512 => hmac::HMAC_SHA512,
        }
    }

    fn len(self) -> usize {
        self.hmac().digest_algorithm().output_len()
    }

    fn digest(self, bytes: &[u8]) -> Vec<u8> {
        digest::digest(self.hmac().digest_algorithm(), bytes).as_ref().to_vec()
    }

    /// The HMAC of `bytes` under `key`.
    pub fn sign(self, key: &[u8], bytes: &[u8]) -> Vec<u8> {
        hmac::sign(&hmac::Key::new(self.hmac(), key), bytes).as_ref().to_vec()
    }

    /// SCRAM's `SaltedPassword`, which is PBKDF2 of the password.
    fn salt_password(self, password: &str, salt: &[u8], iterations: u32) -> Vec<u8> {
        let algorithm = match self {
            Hash::Sha256 => pbkdf2::PBKDF2_HMAC_SHA256,
            Hash::Sha512 => pbkdf2::PBKDF2_HMAC_SHA512,
        };
        let iterations = NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN);
        let mut salted = vec![0; self.len()];
        pbkdf2::derive(algorithm, iterations, salt, password.as_bytes(), &mut salted);
        salted
    }

    fn stored_key(self, salted: &[u8]) -> Vec<u8> {
        self.digest(&self.sign(salted, b"Client Key"))
    }
}

/// Compares two secrets in a time that does not depend on where they differ.
pub fn is_same(a: &[u8], b: &[u8]) -> bool {
    a.ct_eq(b).into()
}

fn check_password(password: &str) -> Result<()> {
    let problem = match password.len() {
        0 => "cannot be empty".to_owned(),
        len if len > MAX_PASSWORD_BYTES => format!("has at most {MAX_PASSWORD_BYTES} bytes"),
        _ if password.contains(char::is_control) => {
            "cannot have a line end or another control character".to_owned()
        }
        _ => return Ok(()),
    };
    Err(ErrorKind::InvalidArgument.because(format!("a password {problem}")))
}

/// What the broker stores to check one password with one hash function.
#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct Verifier {
    #[prost(enumeration = "Hash", tag = "1")]
    hash: i32,
    #[prost(bytes, tag = "2")]
    pub salt: Vec<u8>,
    #[prost(uint32, tag = "3")]
    pub iterations: u32,
    #[prost(bytes, tag = "4")]
    stored_key: Vec<u8>,
    #[prost(bytes, tag = "5")]
    server_key: Vec<u8>,
    /// The stored keys of earlier passwords that had the same salt, the latest first.
    #[prost(bytes, repeated, tag = "6")]
    former_keys: Vec<Vec<u8>>,
}

/// Why a secret was not accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mismatch {
    /// The secret is one of the user's earlier passwords.
    Outdated,
    Wrong,
}

impl Verifier {
    /// Makes a verifier of `password` for each hash function, to take the place of those in
    /// `replaced`. This takes several milliseconds of CPU.
    pub fn of_password(
        password: &str,
        replaced: &[Verifier],
        mut random: impl FnMut() -> u128,
    ) -> Result<Vec<Verifier>> {
        check_password(password)?;
        let iterations = *ITERATIONS.end();
        let make = |hash: Hash| {
            let old = replaced.iter().find(|it| (it.hash(), it.iterations) == (hash, iterations));
            let salt = old.map_or_else(|| random().to_le_bytes().to_vec(), |it| it.salt.clone());
            let salted = hash.salt_password(password, &salt, iterations);
            let former_keys = old.into_iter().flat_map(Verifier::keys).take(MAX_FORMER_KEYS);
            let new = Verifier::of_salted(hash, &salt, iterations, &salted)?;
            Ok(Verifier { former_keys: former_keys.cloned().collect(), ..new })
        };
        Hash::ALL.into_iter().map(make).collect()
    }

    /// Makes a verifier from a password that the client has salted itself.
    pub fn of_salted(hash: Hash, salt: &[u8], iterations: u32, salted: &[u8]) -> Result<Verifier> {
        let problem = if !ITERATIONS.contains(&iterations) {
            format!("the iterations must be from {} to {}", ITERATIONS.start(), ITERATIONS.end())
        } else if !(1..=MAX_SALT_BYTES).contains(&salt.len()) {
            format!("a salt has from 1 to {MAX_SALT_BYTES} bytes")
        } else if salted.len() != hash.len() {
            format!("the salted password must have {} bytes", hash.len())
        } else {
            return Ok(Verifier {
                hash: hash.into(),
                salt: salt.to_vec(),
                iterations,
                stored_key: hash.stored_key(salted),
                server_key: hash.sign(salted, b"Server Key"),
                former_keys: Vec::new(),
            });
        };
        Err(ErrorKind::InvalidArgument.because(problem))
    }

    /// Makes a verifier for a `user` who has none, so that a login attempt does not reveal which
    /// users exist. The dummy accepts no password, and takes as long to check as a real verifier.
    pub(super) fn derive_dummy(&self, hash: Hash, user: &str) -> Verifier {
        // The salt is public, so it is signed with a derived key. Signing it with the server key
        // itself would give away a signature that could be used in a SCRAM exchange.
        let mut salt = hash.sign(&hash.sign(&self.server_key, b"Decoy Key"), user.as_bytes());
        salt.truncate(size_of::<u128>());
        Verifier { hash: hash.into(), salt, iterations: *ITERATIONS.end(), ..Verifier::default() }
    }

    pub fn check(&self, password: &str) -> Result<(), Mismatch> {
        let salted = self.hash().salt_password(password, &self.salt, self.iterations);
        let stored_key = self.hash().stored_key(&salted);
        self.compare(|key| is_same(&stored_key, key))
    }

    /// Checks the client's proof of a SCRAM exchange, and returns the server's signature of it.
    pub fn verify_proof(&self, exchange: &[u8], proof: &[u8]) -> Result<Vec<u8>, Mismatch> {
        let hash = self.hash();
        self.compare(|key| {
            let signature = hash.sign(key, exchange);
            let client_key: Vec<_> = proof.iter().zip(&signature).map(|(a, b)| a ^ b).collect();
            is_same(&hash.digest(&client_key), key) && proof.len() == hash.len()
        })?;
        Ok(hash.sign(&self.server_key, exchange))
    }

    /// The current stored key, and then the former ones.
    fn keys(&self) -> impl Iterator<Item = &Vec<u8>> {
        std::iter::once(&self.stored_key).chain(&self.former_keys)
    }

    /// Finds which key the secret `fits`. A wrong secret is always tried against the same number of
    /// keys, so that the time does not reveal how many passwords the user has had.
    fn compare(&self, fits: impl Fn(&[u8]) -> bool) -> Result<(), Mismatch> {
        let keys = self.keys().chain(std::iter::repeat(&self.stored_key));
        match keys.take(1 + MAX_FORMER_KEYS).position(|key| fits(key)) {
            Some(0) => Ok(()),
            Some(_) => Err(Mismatch::Outdated),
            None => Err(Mismatch::Wrong),
        }
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};

    use super::*;

    /// The example in section 3 of RFC 7677.
    #[test]
    fn the_standard_exchange_is_accepted_and_no_other() {
        let decode = |text| BASE64_STANDARD.decode(text).unwrap();
        let (salt, nonce) =
            ("W22ZaJ0SNY7soEsUEjb6gQ==", "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0");
        let salted = Hash::Sha256.salt_password("pencil", &decode(salt), 4096);
        let verifier = Verifier::of_salted(Hash::Sha256, &decode(salt), 4096, &salted).unwrap();
        let exchange =
            format!("n=user,r=rOprNGfwEbeRWgbNEkqO,r={nonce},s={salt},i=4096,c=biws,r={nonce}");
        let proof = decode("dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=");
        let signature = decode("6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
        assert_eq!(verifier.verify_proof(exchange.as_bytes(), &proof), Ok(signature));
        assert_eq!(verifier.verify_proof(b"another", &proof), Err(Mismatch::Wrong));
        for wrong in [&[][..], &proof[..31], &[&proof[..], &[0]].concat()] {
            assert_eq!(verifier.verify_proof(exchange.as_bytes(), wrong), Err(Mismatch::Wrong));
        }
        assert_eq!(
            ["pencil", "Pencil"].map(|it| verifier.check(it)),
            [Ok(()), Err(Mismatch::Wrong)]
        );
    }

    #[test]
    fn the_last_three_passwords_are_refused_as_outdated() {
        let mut verifiers = Vec::new();
        for password in ["a", "b", "c", "d", "e"] {
            verifiers = Verifier::of_password(password, &verifiers, || fastrand::u128(..)).unwrap();
        }
        let (outdated, wrong) = (Err(Mismatch::Outdated), Err(Mismatch::Wrong));
        let outcomes = ["a", "b", "d", "e"].map(|it| verifiers[0].check(it));
        assert_eq!(outcomes, [wrong, outdated, outdated, Ok(())]);
    }

    #[test]
    fn a_dummy_verifier_accepts_nothing() {
        let dummy = Verifier::default().derive_dummy(Hash::Sha256, "nobody");
        assert!(dummy.check("").is_err() && dummy.verify_proof(b"", &[0; 32]).is_err());
    }
}
