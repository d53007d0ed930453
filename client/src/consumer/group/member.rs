//! Group membership. A member joins, and then sends heartbeats, whose replies carry its assignment.
//! It leaves if the application is stuck, and joins again after that or after an eviction.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tidelog_proto::v1;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::shared::Shared;
use super::state::GroupEvent;
use crate::backoff::Backoff;
use crate::call::{call, required, timeout_ms};
use crate::consumer::owned_partition::Overdue;
use crate::transport::Effect;
use crate::{Client, Commits, Error, ErrorKind, Result, Retry};

/// The most that the broker takes.
const MAX_RELEASE_TIMEOUT: Duration = Duration::from_secs(86_400);
const MAX_WATCH_INTERVAL: Duration = Duration::from_secs(1);

/// Why a membership ended.
enum End {
    Evicted,
    /// The application stopped polling or finishing records. There is an error to yield if it
    /// dropped a record without marking it done, and none if it is only slow.
    Stuck(Option<Error>),
    Fatal(Error),
}

impl Shared {
    /// Joins, and rejoins whenever the membership ends. Returns only after an error that rejoining
    /// cannot fix. `joined` gets the outcome of the first join.
    pub(super) async fn stay_in_group(
        &self,
        subscription: v1::JoinRequest,
        joined: oneshot::Sender<Result<()>>,
    ) {
        let first = self.join(&subscription, &new_member_id()).await;
        if joined.send(first.clone()).is_err() || first.is_err() {
            return;
        }
        loop {
            let end = tokio::select! {
                end = self.send_heartbeats() => end,
                end = self.until_stuck() => end,
            };
            let partitions = self.state.lock().partitions();
            self.update(|state| {
                state.fatal_error =
                    if let End::Fatal(error) = &end { Some(error.clone()) } else { None };
                state.lose_all();
            });
            let brief = self.client.with_timeout(self.options.session_timeout);
            if matches!(end, End::Stuck(_)) && self.options.commits == Commits::WhenDone {
                // Whatever this fails to save is read again.
                let _ = self.commit(&brief, partitions).await;
            }
            // If this fails, the session timeout removes the member a little later.
            let _ = self.leave(&brief, false).await;
            match end {
                End::Evicted => {}
                End::Stuck(mistake) => {
                    let checked = self.checked.notified();
                    self.update(|state| mistake.into_iter().for_each(|it| state.report_error(it)));
                    checked.await;
                }
                End::Fatal(error) => {
                    return self.update(|it| it.events.push_back(GroupEvent::Ended(error)));
                }
            }
            let (id, mut backoff) = (new_member_id(), Backoff::default());
            while let Err(error) = self.join(&subscription, &id).await {
                if error.retry() == Retry::Never {
                    return self.update(|state| state.events.push_back(GroupEvent::Ended(error)));
                }
                self.back_off(error, &mut backoff).await;
            }
        }
    }

    async fn join(&self, subscription: &v1::JoinRequest, id: &str) -> Result<()> {
        let options = &self.options;
        // Giving a partition up can take one wait for a poll and another for a record.
        let release_timeout =
            options.stuck_timeout.saturating_mul(2).saturating_add(options.session_timeout);
        let request = v1::JoinRequest {
            group: self.name.clone(),
            member_id: id.to_owned(),
            static_id: options.static_id.clone(),
            client_name: options.client_name.clone(),
            session_timeout_ms: timeout_ms(options.session_timeout),
            release_timeout_ms: timeout_ms(release_timeout.min(MAX_RELEASE_TIMEOUT)),
            ..subscription.clone()
        };
        let _lock = self.commit_lock.lock().await;
        self.state.lock().owner = Some(self.owner(id));
        let sent = Instant::now();
        let reply = call!(self.client, Overwrites, groups.join(request)).await?;
        self.renew(sent, Some(required(reply.assignment, "assignment")?));
        Ok(())
    }

    pub(super) async fn leave(&self, client: &Client, keep_place: bool) -> Result<()> {
        let Some(owner) = self.state.lock().owner.clone() else { return Ok(()) };
        let member_id = owner.member_id.to_string();
        let request = v1::LeaveRequest { group: self.name.clone(), member_id, keep_place };
        call!(client, Overwrites, groups.leave(request)).await?;
        self.state.lock().owner = None;
        Ok(())
    }

    /// Extends the session from when the answered request was `sent`, and applies any new
    /// assignment.
    fn renew(&self, sent: Instant, assignment: Option<v1::Assignment>) {
        self.update(|state| {
            state.valid_until = Some(sent + self.options.session_timeout);
            assignment.into_iter().for_each(|assignment| state.assign(assignment));
        });
    }

    async fn send_heartbeats(&self) -> End {
        let mut backoff = Backoff::default();
        loop {
            let outcome = tokio::select! {
                biased;
                outcome = self.heartbeat() => outcome,
                () = self.released.notified() => continue,
            };
            match outcome {
                Ok(()) => backoff = Backoff::default(),
                Err(error) if error.kind() == ErrorKind::MemberEvicted => return End::Evicted,
                Err(error) if error.retry() == Retry::Never => return End::Fatal(error),
                Err(error) => self.back_off(error, &mut backoff).await,
            }
        }
    }

    async fn heartbeat(&self) -> Result<()> {
        let (sent, session) = (Instant::now(), self.options.session_timeout);
        let (request, wait) = {
            let state = self.state.lock();
            let left = state.valid_until.map(|until| until.saturating_duration_since(sent));
            let wait = (left.unwrap_or_default() / 2).min(session / 3);
            let finishing = state.finishing.iter().map(|owned| v1::TopicPartition {
                topic: owned.topic.name.clone(),
                partition: owned.partition,
            });
            let request = v1::HeartbeatRequest {
                group: self.name.clone(),
                member_id: state.owner.as_ref().expect("it has joined").member_id.to_string(),
                version: state.version,
                finishing: finishing.collect(),
                max_wait_ms: wait.as_millis() as u32,
                static_id: self.options.static_id.clone(),
            };
            (request, wait)
        };
        let (transport, max_wait) = (self.client.transport(), wait + session / 2);
        let mut groups = transport.groups();
        let call = self.client.attempt(&transport, Effect::Reads, groups.heartbeat(request));
        let reply = timeout(max_wait, call).await;
        let reply = reply.unwrap_or_else(|_| Err(transport.timed_out(Effect::Reads, max_wait)))?;
        self.renew(sent, reply.assignment);
        Ok(())
    }

    /// Backs off after a transient failure, and reports an outage that has gone on for too long.
    async fn back_off(&self, error: Error, backoff: &mut Backoff) {
        if backoff.is_overdue(self.options.reconnect_timeout, Instant::now()) {
            self.update(|state| state.report_error(error));
        }
        sleep(backoff.next_delay_up_to(self.client.max_backoff())).await;
    }

    /// Completes when the application has not polled, or has not finished a record, for too long.
    async fn until_stuck(&self) -> End {
        let max_wait = self.options.stuck_timeout;
        let interval = (max_wait / 4).min(MAX_WATCH_INTERVAL);
        let (mut polls, mut idle_since) = (None, Instant::now());
        loop {
            // This wakes a consumer that is waiting for records, which then counts a poll.
            self.update(|_| ());
            sleep(interval).await;

            let now = Instant::now();
            if polls.replace(self.polls.load(Relaxed)) != polls {
                idle_since = now;
            }
            if now - idle_since >= max_wait {
                return End::Stuck(None);
            }
            for owned in self.state.lock().partitions() {
                match owned.overdue(max_wait, now) {
                    None => {}
                    Some(Overdue::Open) => return End::Stuck(None),
                    Some(Overdue::Abandoned(offset)) => {
                        return End::Stuck(Some(ErrorKind::RecordNotDone.because(format!(
                            "the record at offset {offset} of {} was dropped without being marked \
                             done, so the group reads on from there; call `done` on each record, \
                             or choose other `Commits`",
                            owned.name()
                        ))));
                    }
                }
            }
        }
    }
}

fn new_member_id() -> String {
    uuid::Uuid::new_v4().to_string()
}
