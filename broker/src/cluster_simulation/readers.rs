//! Readers, which follow every partition from its start and ask for its latest offset.

use std::collections::BTreeMap;
use std::rc::Rc;

use tidelog_protocol::{ErrorKind, Isolation, Offset, Position, Result};
use tidelog_storage::log::LogId;

use super::clients::is_passing;
use super::model::Records;
use super::world::{World, note};
use crate::access::Access;
use crate::{Fetched, ReadFrom, Topic};

pub fn topic_of(access: &Access, log: LogId) -> Result<std::sync::Arc<Topic>> {
    access.topic_by_id(log.topic).ok_or_else(|| ErrorKind::TopicNotFound.because("no such topic"))
}

impl World {
    /// Fetches from `machine`, which has to lead, and checks what it returns.
    pub async fn fetch(
        self: &Rc<Self>,
        machine: usize,
        log: LogId,
        from: ReadFrom,
        max_bytes: u64,
    ) -> Result<Fetched> {
        let fetch = move |access: Access| async move {
            let topic = topic_of(&access, log)?;
            access.read(&topic)?.fetch(log.partition, from, max_bytes.into())
        };
        let fetched = self.call(machine, fetch).await?;
        note!(
            self,
            "  m{machine} serves {}..{} of {log} in epoch {} for {from:?}",
            fetched.from,
            fetched.next,
            fetched.epoch
        );
        let (mut model, mut found) = (self.model.borrow_mut(), Records::new());
        fetched.visible().for_each(|entry| found.extend(model.read(log, entry, from.isolation)));
        model.check_fetch(log, fetched.from..fetched.next, from.isolation, &found);
        if let Position::Offset(asked) = from.position {
            let may_go_back = model.log(log).may_have_lost && fetched.from < asked;
            assert!(
                fetched.from == asked || may_go_back,
                "7: a reader of {log} is moved from {asked} to {}",
                fetched.from
            );
        }
        Ok(fetched)
    }

    /// Asks any node for the partition's latest offset. A leader that has been replaced may not know of
    /// later epochs, but none may show less than was shown in its own epoch or in an earlier one.
    pub async fn latest_offset(self: &Rc<Self>, machine: usize, log: LogId) -> Result<Offset> {
        let shown = self.model.borrow_mut().log(log).ends.clone();
        let trimmed = self.model.borrow_mut().log(log).trim_acknowledged;
        let epoch = self.partition(log).map_or(0, |state| state.epoch);
        let from =
            ReadFrom { position: Position::End, epoch: 0, isolation: Isolation::Uncommitted };
        let locate = move |access: Access| async move {
            let topic = topic_of(&access, log)?;
            Ok(access.locate(&topic, &[log.partition], from).await?.remove(0))
        };
        let located = self.call(machine, locate).await?;
        let (floor, mut model) =
            (shown.range(..=located.epoch).map(|(_, end)| *end).max(), self.model.borrow_mut());
        let has_fallen = Some(located.offset) < floor && !model.log(log).may_have_lost;
        assert!(
            !has_fallen,
            "3: the latest offset of {log} has fallen from {floor:?} to {}",
            located.offset
        );
        let is_undone =
            located.epoch >= epoch && located.start < trimmed && !model.log(log).may_have_lost;
        assert!(!is_undone, "3: {log} was trimmed to {trimmed}, and starts at {}", located.start);
        model.end_shown(log, located.epoch, located.offset);
        Ok(located.offset)
    }

    pub async fn read(self: Rc<Self>, isolation: Isolation) {
        let start = ReadFrom { position: Position::Start, epoch: 0, isolation };
        let mut cursors = BTreeMap::new();
        while let Some(log) = self.next_log().await {
            if self.chance(0.3) {
                let latest = self.impatiently(self.latest_offset(self.any_machine(), log)).await;
                assert!(
                    latest.as_ref().err().is_none_or(is_passing),
                    "3: the latest offset is refused: {latest:?}"
                );
            }
            let from: &mut ReadFrom = cursors.entry(log).or_insert(start);
            let fetch =
                self.fetch(self.supposed_leader(log), log, *from, self.pick(&[1, 1000, 1 << 20]));
            match self.impatiently(fetch).await {
                Ok(fetched) => {
                    (from.position, from.epoch) = (Position::Offset(fetched.next), fetched.epoch)
                }
                Err(error) if is_passing(&error) => {}
                Err(error) => {
                    let mut model = self.model.borrow_mut();
                    let is_removed = matches!(error.kind(), ErrorKind::OffsetOutOfRange { requested, start, .. }
                        if requested < start && model.may_have_removed(log, requested));
                    assert!(is_removed, "7: a reader of {log} at {from:?} is refused: {error}");
                    *from = start;
                }
            }
        }
    }
}
