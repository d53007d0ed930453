//! A consumer as a transaction sees it: what it has yielded, and how to make it do so again.

use std::sync::Arc;

use tidelog_proto::v1;

use super::roster::Roster;
use super::{Group, News, Shared};
use crate::consumer::claim::Claim;
use crate::consumer::cursor::Place;
use crate::{Error, ErrorKind, Result};

/// Dropping it takes back whatever the consumer has yielded and no transaction has settled.
#[derive(Debug)]
pub(crate) struct Inputs(Arc<Shared>);

/// The consumer yields no record until it is told how the commit went.
#[derive(Debug)]
pub(crate) struct HeldInputs {
    inputs: Inputs,
    places: Result<Vec<(Arc<Claim>, Place)>>,
}

impl Group {
    pub fn inputs(&self) -> Inputs {
        Inputs(Arc::clone(&self.shared))
    }
}

impl Inputs {
    pub fn hold(self) -> HeldInputs {
        let places = self.0.tell(|roster| {
            roster.is_held = true;
            places(roster)
        });
        HeldInputs { inputs: self, places }
    }
}

impl Drop for Inputs {
    fn drop(&mut self) {
        self.0.tell(|roster| {
            let claims = roster.claims().into_iter().chain(roster.forfeited.drain(..));
            let rewound: Vec<_> = claims.filter(|claim| claim.rewind()).collect();
            if !rewound.is_empty() {
                roster.news.push_front(News::Rewound(rewound));
            }
            roster.is_held = false;
        });
    }
}

/// Where the bookmarks have to go.
fn places(roster: &Roster) -> Result<Vec<(Arc<Claim>, Place)>> {
    let lost = |claim: &Claim| {
        ErrorKind::PartitionLost.because(format!("the consumer has lost {}", claim.name()))
    };
    roster.doubt.clone().map_or(Ok(()), Err)?;
    if let Some(claim) = roster.forfeited.iter().find(|claim| claim.is_unsettled()) {
        return Err(lost(claim));
    }
    let unsettled = roster.claims().into_iter().filter(|claim| claim.is_unsettled());
    unsettled
        .map(|claim| Ok((Arc::clone(&claim), claim.next().ok_or_else(|| lost(&claim))?)))
        .collect()
}

impl HeldInputs {
    /// The commit of its bookmarks, unless none has moved.
    pub fn request(&self) -> Result<Option<v1::CommitRequest>> {
        let places = self.places.as_ref().map_err(Error::clone)?;
        Ok(places.first().map(|(first, _)| v1::CommitRequest {
            group: self.inputs.0.name.clone(),
            bookmarks: places.iter().map(|(claim, it)| claim.bookmark(*it).into_wire()).collect(),
            member_id: first.holder.member_id.to_string(),
            transaction: None,
        }))
    }

    pub fn committed(self) {
        self.places.iter().flatten().for_each(|(claim, place)| claim.settle(*place));
    }

    pub fn in_doubt(self, why: Error) {
        self.inputs.0.tell(|roster| {
            roster.news.push_front(News::Ended(why.clone()));
            roster.doubt = Some(why);
        });
    }
}
