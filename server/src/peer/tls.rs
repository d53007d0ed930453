//! TLS between nodes, which proves to each side that the other knows the cluster's secret.
//!
//! Every node derives the same Ed25519 key from the secret. Both sides of a TLS 1.3 handshake show it as a
//! raw public key (RFC 7250), and accept no other. So there are no certificates to issue or renew.

use std::num::NonZeroU32;
use std::sync::Arc;

use aws_lc_rs::pbkdf2;
use rustls::client::AlwaysResolvesClientRawPublicKeys;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{
    CertificateDer, PrivatePkcs8KeyDer, ServerName, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::CertifiedKey;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, ServerConfig,
    SignatureScheme,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

/// The name and version of what nodes speak. A node that speaks another fails the handshake.
const PROTOCOL: &[u8] = b"tidelog-peer/1";
/// Whoever connects is shown the public key, and can test guesses against it. This makes each guess slow.
const ITERATIONS: NonZeroU32 = NonZeroU32::new(100_000).unwrap();
/// What comes before the 32 bytes of an Ed25519 private key in PKCS #8 (RFC 8410, section 10.3).
const PKCS8_PREFIX: [u8; 16] =
    [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

pub fn from_secret(secret: &str) -> Result<(TlsConnector, TlsAcceptor), Error> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let mut seed = [0; 32];
    pbkdf2::derive(
        pbkdf2::PBKDF2_HMAC_SHA256,
        ITERATIONS,
        b"tidelog cluster",
        secret.as_bytes(),
        &mut seed,
    );
    let private = PrivatePkcs8KeyDer::from([&PKCS8_PREFIX[..], &seed].concat());
    let key = provider.key_provider.load_private_key(private.into())?;
    let public = key.public_key().expect("an Ed25519 key has one").to_vec();
    let own = Arc::new(CertifiedKey::new(vec![public.clone().into()], key));
    let verifier =
        Arc::new(SameKey { public, algorithms: provider.signature_verification_algorithms });

    let mut client = ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(verifier.clone())
        .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(own.clone())));
    let mut server = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(own)));
    (client.alpn_protocols, server.alpn_protocols) = (vec![PROTOCOL.into()], vec![PROTOCOL.into()]);
    server.send_tls13_tickets = 0;
    Ok((Arc::new(client).into(), Arc::new(server).into()))
}

/// Whether a handshake has failed because the other side has another secret.
pub fn is_other_secret(error: &std::io::Error) -> bool {
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
    matches!(cause, Some(Error::InvalidCertificate(CertificateError::UnknownIssuer)))
}

/// Accepts only a peer that has this node's own key.
#[derive(Debug)]
struct SameKey {
    public: Vec<u8>,
    algorithms: WebPkiSupportedAlgorithms,
}

type Verdict = Result<HandshakeSignatureValid, Error>;

impl SameKey {
    fn check(&self, shown: &CertificateDer) -> Result<(), Error> {
        if **shown == *self.public { Ok(()) } else { Err(CertificateError::UnknownIssuer.into()) }
    }

    fn verify(&self, message: &[u8], signature: &DigitallySignedStruct) -> Verdict {
        let key = SubjectPublicKeyInfoDer::from(&self.public[..]);
        verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms)
    }
}

impl ServerCertVerifier for SameKey {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check(shown).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Verdict {
        Err(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        _: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Verdict {
        self.verify(message, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }
}

impl ClientCertVerifier for SameKey {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        shown: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check(shown).map(|()| ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Verdict {
        Err(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        _: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Verdict {
        self.verify(message, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }
}
