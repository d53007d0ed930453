//! SCRAM's messages (RFC 5802), as Kafka's clients send them. That differs from the standard in two
//! ways, which rule out a general SASL library: names are not normalised, and librdkafka before 2.6.1
//! puts its own nonce in front of the whole one.

use base64::prelude::{BASE64_STANDARD, Engine};
use tidelog_broker::access::Access;
use tidelog_coordinator::accounts::Hash;
use tidelog_protocol::{Error, ErrorKind, Result};

pub struct Exchange {
    hash: Hash,
    user: String,
    /// The GS2 header in base64, which the client has to repeat.
    header: String,
    nonce: String,
    /// The first two messages, as they are signed.
    first_messages: String,
}

/// The client's first message.
#[derive(Debug, PartialEq)]
struct ClientFirst<'a> {
    header: &'a str,
    rest: &'a str,
    user: String,
    nonce: &'a str,
}

/// Refuses an authorization identity other than the user who logs in.
pub fn check_acting_as(other: &str, user: &str) -> Result<()> {
    if other.is_empty() || other == user {
        return Ok(());
    }
    Err(ErrorKind::Unauthenticated.because("no user can act as another"))
}

pub fn malformed() -> Error {
    ErrorKind::Unauthenticated.because("the SASL message is malformed")
}

fn unescape(name: &str) -> String {
    name.replace("=2C", ",").replace("=3D", "=")
}

fn parse_client_first(message: &str) -> Result<ClientFirst<'_>> {
    // With `y`, a client could bind to the channel, and rightly thinks that this broker cannot.
    let ["n" | "y", acting_as, rest] = message.splitn(3, ',').collect::<Vec<_>>()[..] else {
        return Err(malformed());
    };
    let mut fields = rest.split(',');
    let mut field = |name| {
        let value = fields.next().and_then(|it| it.strip_prefix(name));
        value.filter(|it| !it.is_empty()).ok_or_else(malformed)
    };
    let (user, nonce) = (unescape(field("n=")?), field("r=")?);
    check_acting_as(&unescape(acting_as.strip_prefix("a=").unwrap_or(acting_as)), &user)?;
    if fields.any(|it| it == "tokenauth=true") {
        return Err(ErrorKind::Unauthenticated.because("Tidelog has no delegation tokens"));
    }
    Ok(ClientFirst { header: &message[..message.len() - rest.len()], rest, user, nonce })
}

impl Exchange {
    /// Takes the client's first message. Returns the exchange and the broker's challenge.
    pub fn begin(anonymous: &Access, hash: Hash, message: &str) -> Result<(Exchange, String)> {
        let ClientFirst { header, rest, user, nonce } = parse_client_first(message)?;
        let nonce = format!("{nonce}{}", anonymous.nonce());
        let (salt, iterations) = anonymous.challenge(&user, hash);
        let challenge = format!("r={nonce},s={},i={iterations}", BASE64_STANDARD.encode(salt));
        let header = BASE64_STANDARD.encode(header);
        let first_messages = format!("{rest},{challenge}");
        Ok((Exchange { hash, user, header, nonce, first_messages }, challenge))
    }

    /// Checks the client's proof. Returns the user's access and the broker's own signature.
    pub async fn finish(self, anonymous: &Access, message: &str) -> Result<(Access, String)> {
        let (signed, proof) = message.rsplit_once(",p=").ok_or_else(malformed)?;
        let mut fields = signed.split(',');
        let mut field =
            |name| fields.next().and_then(|it| it.strip_prefix(name)).ok_or_else(malformed);
        if field("c=")? != self.header || !field("r=")?.ends_with(&self.nonce) {
            return Err(malformed());
        }
        let exchange = format!("{},{signed}", self.first_messages);
        let proof = BASE64_STANDARD.decode(proof).map_err(|_| malformed())?;
        let (access, signature) =
            anonymous.log_in_by_proof(&self.user, self.hash, exchange, proof).await?;
        Ok((access, format!("v={}", BASE64_STANDARD.encode(signature))))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use aws_lc_rs::{digest, pbkdf2};
    use futures_util::FutureExt;
    use tidelog_config::Settings;

    use super::*;
    use tidelog_broker::Broker;
    use tidelog_broker::access::{AccessControl, Origin};
    use tidelog_broker::meters::Listener;
    use tidelog_storage::disk::sim::Sim;

    /// Starts a broker whose only user is `root`, with the password `right`.
    fn anonymous(sim: &Sim) -> Access {
        let mut settings = Settings::default();
        (settings.data.dir, settings.audit.file) = ("/data".into(), None);
        let access = Broker::open(sim.env(), settings, Box::new(|sync| sync()));
        let control =
            AccessControl::new(Arc::new(access.now_or_never().unwrap().unwrap())).unwrap();
        if control.is_open() {
            control.create_first_admin("root", "right").now_or_never().unwrap().unwrap();
        }
        let origin = Origin { listener: Listener::Kafka, address: ([127, 0, 0, 1], 0).into() };
        control.stranger(origin)
    }

    /// Returns the challenge's salt and iterations too.
    fn begin(anonymous: &Access, hash: Hash, user: &str) -> (Exchange, (Vec<u8>, u32)) {
        let (exchange, challenge) =
            Exchange::begin(anonymous, hash, &format!("n,,n={user},r=x")).unwrap();
        let (salt, iterations) = challenge.split_once(",s=").unwrap().1.split_once(",i=").unwrap();
        (exchange, (BASE64_STANDARD.decode(salt).unwrap(), iterations.parse().unwrap()))
    }

    /// Answers the challenge as a client does.
    async fn log_in(anonymous: &Access, hash: Hash, user: &str, password: &str) -> Result<()> {
        let (exchange, (salt, iterations)) = begin(anonymous, hash, user);
        let (stretch, digest) = match hash {
            Hash::Sha256 => (pbkdf2::PBKDF2_HMAC_SHA256, &digest::SHA256),
            Hash::Sha512 => (pbkdf2::PBKDF2_HMAC_SHA512, &digest::SHA512),
        };
        let (mut salted, iterations) =
            (vec![0; digest.output_len()], iterations.try_into().unwrap());
        pbkdf2::derive(stretch, iterations, &salt, password.as_bytes(), &mut salted);
        let (key, signed) =
            (hash.sign(&salted, b"Client Key"), format!("c=biws,r={}", exchange.nonce));
        let all = format!("{},{signed}", exchange.first_messages);
        let signature = hash.sign(digest::digest(digest, &key).as_ref(), all.as_bytes());
        let proof = Vec::from_iter(key.iter().zip(signature).map(|(a, b)| a ^ b));
        let message = format!("{signed},p={}", BASE64_STANDARD.encode(proof));
        exchange.finish(anonymous, &message).await.map(drop)
    }

    #[test]
    fn an_unknown_user_gets_a_salt_of_its_own_that_outlasts_a_restart() {
        for hash in Hash::ALL {
            let sim = Sim::new(0);
            let before = anonymous(&sim);
            let [real, decoy, again, other] =
                ["root", "ann", "ann", "bob"].map(|user| begin(&before, hash, user).1);
            assert_eq!(decoy, again);
            assert_eq!((decoy.0.len(), decoy.1), (real.0.len(), real.1));
            assert!(decoy != real && decoy != other);
            assert_ne!(begin(&anonymous(&Sim::new(1)), hash, "ann").1, decoy, "it can be foretold");
            drop(before);
            sim.restart();
            assert_eq!(begin(&anonymous(&sim), hash, "ann").1, decoy);
        }
    }

    #[tokio::test]
    async fn an_unknown_user_fails_only_at_the_proof_and_as_a_wrong_password_does() {
        let anonymous = anonymous(&Sim::new(0));
        for hash in Hash::ALL {
            log_in(&anonymous, hash, "root", "right").await.unwrap();
            let wrong = log_in(&anonymous, hash, "root", "wrong").await.unwrap_err();
            assert_eq!(wrong.kind(), ErrorKind::Unauthenticated);
            assert_eq!(log_in(&anonymous, hash, "ann", "right").await, Err(wrong));
        }
    }

    #[test]
    fn an_opening_names_one_user_and_a_nonce() {
        let rest = "n=a=2Cb=3D2C,r=xyz,more=1";
        let message = format!("y,a=a=2Cb=3D2C,{rest}");
        let expected =
            ClientFirst { header: "y,a=a=2Cb=3D2C,", rest, user: "a,b=2C".into(), nonce: "xyz" };
        assert_eq!(parse_client_first(&message), Ok(expected));
        for wrong in [
            "",
            "n,,",
            "n,,n=a",
            "n,,n=a,r=",
            "n,,m=x,n=a,r=x",
            "p=tls,,n=a,r=x",
            "n,a=b,n=a,r=x",
            "n,,n=a,r=x,tokenauth=true",
        ] {
            assert!(parse_client_first(wrong).is_err(), "{wrong}");
        }
    }
}
