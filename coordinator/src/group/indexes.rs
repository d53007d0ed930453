//! Look-ups over a group's members, so that no request has to go through all of them.
//!
//! The indexes are updated as records are applied. One step's records may come in any order, so a
//! key can belong to two members for a moment.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tidelog_storage::log::LogId;

use super::classic_state::ClassicMember;
use super::member::Member;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Indexes {
    pub targets: MembersBy<LogId>,
    pub leases: MembersBy<LogId>,
    pub static_ids: MembersBy<String>,
    pub classic_static_ids: MembersBy<String>,
    /// How many classic members support each protocol.
    pub protocol_support: BTreeMap<String, usize>,
    /// How many classic members wait for the next generation.
    pub waiting: usize,
}

impl Indexes {
    pub fn replace_member(&mut self, id: &str, old: Option<&Member>, new: Option<&Member>) {
        let (id, members) = (Arc::from(id), [old, new].map(Option::into_iter));
        let targets = members.clone().map(|it| it.flat_map(|member| &member.target));
        let leases = members.clone().map(|it| it.flat_map(|member| member.leases.keys()));
        let static_ids = members.map(|it| it.map(|member| &member.metadata.static_id));
        self.targets.replace(&id, targets);
        self.leases.replace(&id, leases);
        self.static_ids.replace(&id, static_ids.map(|ids| ids.filter(|id| !id.is_empty())));
    }

    pub fn replace_classic_member(
        &mut self,
        id: &str,
        old: Option<&ClassicMember>,
        new: Option<&ClassicMember>,
    ) {
        let static_ids = [old, new].map(|member| {
            member.map(|member| &member.static_id).into_iter().filter(|id| !id.is_empty())
        });
        self.classic_static_ids.replace(&Arc::from(id), static_ids);
        if let Some(new) = new {
            self.waiting += usize::from(new.is_waiting);
            for name in new.protocol_names() {
                *self.protocol_support.entry(name.to_owned()).or_default() += 1;
            }
        }
        if let Some(old) = old {
            self.waiting -= usize::from(old.is_waiting);
            for name in old.protocol_names() {
                let support = self.protocol_support.get_mut(name).expect("the member was counted");
                *support -= 1;
                if *support == 0 {
                    self.protocol_support.remove(name);
                }
            }
        }
    }
}

/// Finds the ids of the members that have a key.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct MembersBy<K>(BTreeSet<(K, Arc<str>)>);

impl<K> Default for MembersBy<K> {
    fn default() -> Self {
        MembersBy(BTreeSet::new())
    }
}

impl<K: Ord + Clone> MembersBy<K> {
    pub fn get(&self, key: K) -> impl Iterator<Item = &str> {
        let from = self.0.range((key.clone(), Arc::default())..);
        from.take_while(move |(other, _)| *other == key).map(|(_, id)| &**id)
    }

    /// Replaces one member's keys. The old and the new keys must each be sorted.
    fn replace<'k>(&mut self, id: &Arc<str>, [old, new]: [impl Iterator<Item = &'k K>; 2])
    where
        K: 'k,
    {
        let [old, new] = [old, new].map(Vec::from_iter);
        for key in old.iter().filter(|key| new.binary_search(key).is_err()) {
            self.0.remove(&((*key).clone(), id.clone()));
        }
        for key in new.iter().filter(|key| old.binary_search(key).is_err()) {
            self.0.insert(((*key).clone(), id.clone()));
        }
    }
}
