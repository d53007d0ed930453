//! Who is on a connection. gRPC and HTTP show their credentials with every request, and a password
//! takes milliseconds to check, so the last that were good are remembered.

use std::sync::Arc;

use tidelog_protocol::Result;
use tokio::sync::Mutex;

use super::Peer;
use tidelog_broker::access::{Access, Credentials};
use tidelog_coordinator::accounts::is_same;

pub struct Greeting {
    pub stranger: Access,
    /// The user whom its certificate names.
    certified: Option<String>,
    peer: Arc<Peer>,
    /// It is held through a login, so that calls which arrive together share one.
    last: Mutex<Option<(Option<Vec<u8>>, Access)>>,
}

impl Greeting {
    pub(super) fn new(stranger: Access, certified: Option<String>, peer: Arc<Peer>) -> Greeting {
        Greeting { stranger, certified, peer, last: Mutex::default() }
    }

    /// Lets the peer in, if it has a login that holds or needs none.
    pub fn admit(&self, access: Access) -> Result<Access> {
        access.check_login()?;
        self.peer.admit();
        Ok(access)
    }

    /// Who makes a request with this `authorization`. That beats a certificate.
    pub async fn identify(&self, authorization: Option<&[u8]>) -> Result<Access> {
        let mut last = self.last.lock().await;
        if let Some((shown, access)) = &*last
            && shown.is_some() == authorization.is_some()
            && is_same(shown.as_deref().unwrap_or_default(), authorization.unwrap_or_default())
            && access.check_login().is_ok()
        {
            return Ok(access.clone());
        }
        let access = self.admit(match (authorization, &self.certified) {
            _ if self.stranger.check_login().is_ok() => self.stranger.clone(),
            (Some(header), _) => self.stranger.log_in(Credentials::parse(header)?).await?,
            (None, Some(user)) => self.stranger.with_certificate(user),
            (None, None) => self.stranger.clone(),
        })?;
        *last = Some((authorization.map(<[u8]>::to_vec), access.clone()));
        Ok(access)
    }
}
