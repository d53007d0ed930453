//! Works out which user is on a connection.
//!
//! gRPC and HTTP clients send their credentials with every request, and checking a password takes
//! milliseconds. So each connection remembers the last credentials that were accepted.

use std::sync::Arc;

use tidelog_broker::access::{Access, Credentials};
use tidelog_coordinator::accounts::is_same;
use tidelog_protocol::Result;
use tokio::sync::Mutex;

use super::Peer;

pub struct Authenticator {
    /// The connection's access before any login.
    pub anonymous: Access,
    /// The user whom the client's TLS certificate names.
    certificate_user: Option<String>,
    peer: Arc<Peer>,
    /// The lock is held during a login, so that calls which arrive together share that login.
    last: Mutex<Option<(Option<Vec<u8>>, Access)>>,
}

impl Authenticator {
    pub(super) fn new(
        anonymous: Access,
        certificate_user: Option<String>,
        peer: Arc<Peer>,
    ) -> Self {
        Authenticator { anonymous, certificate_user, peer, last: Mutex::default() }
    }

    /// Marks the peer as logged in. Fails if the broker has users and `access` has no valid login.
    pub fn admit(&self, access: Access) -> Result<Access> {
        access.check_login()?;
        self.peer.note_login();
        Ok(access)
    }

    /// The access of a request with this `authorization` header, which overrides a certificate.
    pub async fn identify(&self, authorization: Option<&[u8]>) -> Result<Access> {
        let mut last = self.last.lock().await;
        if let Some((accepted, access)) = &*last
            && accepted.is_some() == authorization.is_some()
            && is_same(accepted.as_deref().unwrap_or_default(), authorization.unwrap_or_default())
            && access.check_login().is_ok()
        {
            return Ok(access.clone());
        }
        let access = self.admit(match (authorization, &self.certificate_user) {
            _ if self.anonymous.check_login().is_ok() => self.anonymous.clone(),
            // A node that is cut off may not know of a new user or password, so it judges none.
            _ if let Err(error) = self.anonymous.check_in_touch() => return Err(error),
            (Some(header), _) => self.anonymous.log_in(Credentials::parse(header)?).await?,
            (None, Some(user)) => self.anonymous.with_certificate(user),
            (None, None) => self.anonymous.clone(),
        })?;
        *last = Some((authorization.map(<[u8]>::to_vec), access.clone()));
        Ok(access)
    }
}
