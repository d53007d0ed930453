//! SCRAM's messages (RFC 5802), as Kafka's clients send them. That differs from the standard in two
//! ways, which rule out a general SASL library: names are not normalised, and librdkafka before 2.6.1
//! puts its own nonce in front of the whole one.

use base64::prelude::{BASE64_STANDARD, Engine};
use tidelog_protocol::{ErrorKind, Result};

use super::{check_acting_as, malformed};
use crate::access::Access;
use crate::auth::Hash;

pub struct Exchange {
    hash: Hash,
    user: String,
    /// What the client has to repeat.
    header: String,
    nonce: String,
    /// The first two messages, as they are signed.
    so_far: String,
}

/// The client's first message.
#[derive(Debug, PartialEq)]
struct Opening<'a> {
    header: &'a str,
    rest: &'a str,
    user: String,
    nonce: &'a str,
}

fn unescape(name: &str) -> String {
    name.replace("=2C", ",").replace("=3D", "=")
}

fn parse_opening(message: &str) -> Result<Opening<'_>> {
    // With `y`, a client could bind to the channel, and rightly thinks that this broker cannot.
    let ["n" | "y", acting_as, rest] = message.splitn(3, ',').collect::<Vec<_>>()[..] else {
        return Err(malformed());
    };
    let mut fields = rest.split(',');
    let mut field = |name| {
        fields
            .next()
            .and_then(|it| it.strip_prefix(name))
            .filter(|it| !it.is_empty())
            .ok_or_else(malformed)
    };
    let (user, nonce) = (unescape(field("n=")?), field("r=")?);
    check_acting_as(&unescape(acting_as.strip_prefix("a=").unwrap_or(acting_as)), &user)?;
    if fields.any(|it| it == "tokenauth=true") {
        return Err(ErrorKind::Unauthenticated.because("Tidelog has no delegation tokens"));
    }
    Ok(Opening { header: &message[..message.len() - rest.len()], rest, user, nonce })
}

impl Exchange {
    /// Returns the challenge too.
    pub fn begin(stranger: &Access, hash: Hash, message: &str) -> Result<(Exchange, String)> {
        let Opening { header, rest, user, nonce } = parse_opening(message)?;
        let (nonce, (salt, iterations)) =
            (format!("{nonce}{}", stranger.nonce()), stranger.challenge(&user, hash));
        let challenge = format!("r={nonce},s={},i={iterations}", BASE64_STANDARD.encode(salt));
        let (header, so_far) = (BASE64_STANDARD.encode(header), format!("{rest},{challenge}"));
        Ok((Exchange { hash, user, header, nonce, so_far }, challenge))
    }

    /// Returns the last message too, by which the client knows the broker.
    pub async fn finish(self, stranger: &Access, message: &str) -> Result<(Access, String)> {
        let (signed, proof) = message.rsplit_once(",p=").ok_or_else(malformed)?;
        let mut fields = signed.split(',');
        let mut field =
            |name| fields.next().and_then(|it| it.strip_prefix(name)).ok_or_else(malformed);
        if field("c=")? != self.header || !field("r=")?.ends_with(&self.nonce) {
            return Err(malformed());
        }
        let (exchange, proof) = (
            format!("{},{signed}", self.so_far),
            BASE64_STANDARD.decode(proof).map_err(|_| malformed())?,
        );
        let (access, signature) =
            stranger.log_in_by_proof(&self.user, self.hash, exchange, proof).await?;
        Ok((access, format!("v={}", BASE64_STANDARD.encode(signature))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_opening_names_one_user_and_a_nonce() {
        let rest = "n=a=2Cb=3D2C,r=xyz,more=1";
        let message = format!("y,a=a=2Cb=3D2C,{rest}");
        let expected =
            Opening { header: "y,a=a=2Cb=3D2C,", rest, user: "a,b=2C".into(), nonce: "xyz" };
        assert_eq!(parse_opening(&message), Ok(expected));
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
            assert!(parse_opening(wrong).is_err(), "{wrong}");
        }
    }
}
