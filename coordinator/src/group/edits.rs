//! Changes to a group's members, kept beside the stored members until they become records.

use std::collections::BTreeMap;

/// A view of the members as they will be. Only a member that is changed is copied, so a step costs
/// as much as it changes, however large its group is.
pub(super) struct Edits<'a, M> {
    stored: &'a BTreeMap<String, M>,
    /// By id. `None` stands for a member that is removed.
    changed: BTreeMap<String, Option<M>>,
}

impl<'a, M: Clone + PartialEq> Edits<'a, M> {
    pub fn new(stored: &'a BTreeMap<String, M>) -> Self {
        Edits { stored, changed: BTreeMap::new() }
    }

    pub fn get(&self, id: &str) -> Option<&M> {
        self.changed.get(id).map_or_else(|| self.stored.get(id), Option::as_ref)
    }

    /// The member, which must be in the group.
    pub fn edit(&mut self, id: &str) -> &mut M {
        self.entry(id).as_mut().expect("only a member of the group is edited")
    }

    pub fn insert(&mut self, id: &str, member: M) {
        self.changed.insert(id.to_owned(), Some(member));
    }

    pub fn remove(&mut self, id: &str) -> Option<M> {
        self.entry(id).take()
    }

    fn entry(&mut self, id: &str) -> &mut Option<M> {
        self.changed.entry(id.to_owned()).or_insert_with(|| self.stored.get(id).cloned())
    }

    pub fn len(&self) -> usize {
        self.count(self.stored.len(), |_| true)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many members pass `test`, given how many of the stored ones do.
    pub fn count(&self, stored_count: usize, test: impl Fn(&M) -> bool) -> usize {
        let passes = |member: Option<&M>| usize::from(member.is_some_and(&test));
        self.changed.iter().fold(stored_count, |count, (id, new)| {
            count + passes(new.as_ref()) - passes(self.stored.get(id))
        })
    }

    /// Every member: those that were edited or added, and then the others.
    pub fn iter(&self) -> impl Iterator<Item = (&String, &M)> {
        self.edited().chain(self.stored.iter().filter(|(id, _)| !self.is_changed(id)))
    }

    /// Every member, by id.
    pub fn sorted(&self) -> Vec<(&String, &M)> {
        let mut members = Vec::from_iter(self.iter());
        members.sort_by_key(|(id, _)| *id);
        members
    }

    /// Whether the member was edited, added or removed.
    pub fn is_changed(&self, id: &str) -> bool {
        self.changed.contains_key(id)
    }

    /// The members that were edited or added.
    pub fn edited(&self) -> impl Iterator<Item = (&String, &M)> {
        self.changed.iter().filter_map(|(id, member)| Some((id, member.as_ref()?)))
    }

    pub fn edited_mut(&mut self) -> impl Iterator<Item = &mut M> {
        self.changed.values_mut().flatten()
    }

    pub fn removed(&self) -> impl Iterator<Item = &String> {
        self.changed.iter().filter(|(_, member)| member.is_none()).map(|(id, _)| id)
    }

    /// The stored form of the members that were edited or removed.
    pub fn originals(&self) -> impl Iterator<Item = &'a M> {
        self.changed.keys().filter_map(|id| self.stored.get(id))
    }

    /// The members that differ from their stored form, with `None` for those that are removed.
    pub fn into_differences(self) -> impl Iterator<Item = (String, Option<M>)> {
        self.changed.into_iter().filter(|(id, member)| self.stored.get(id) != member.as_ref())
    }
}
