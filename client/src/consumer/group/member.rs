//! Being a member: joining, sending heartbeats, leaving when the application is stuck, and joining
//! again.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tidelog_proto::v1;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::{News, Shared};
use crate::admin::required;
use crate::backoff::Backoff;
use crate::call::call;
use crate::consumer::claim::Overdue;
use crate::transport::Effect;
use crate::{Client, Commits, Error, ErrorKind, Result, Retry};

/// The most that the broker takes.
const MAX_RELEASE_TIMEOUT: Duration = Duration::from_secs(86_400);
const MAX_WATCH_INTERVAL: Duration = Duration::from_secs(1);

/// Why a membership ended.
enum End {
    Evicted,
    /// With the error to yield, if the cause is a mistake rather than a slow handler.
    Stuck(Option<Error>),
    ForGood(Error),
}

impl Shared {
    /// Returns only when joining again cannot help. `joined` gets the outcome of the first join.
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
                end = self.keep_beating() => end,
                end = self.watch() => end,
            };
            let claims = self.roster.lock().claims();
            self.tell(|roster| {
                roster.fate =
                    if let End::ForGood(error) = &end { Some(error.clone()) } else { None };
                roster.lose_all();
            });
            let brief = self.client.with_timeout(self.options.session_timeout);
            if matches!(end, End::Stuck(_)) && self.options.commits == Commits::WhenDone {
                // Whatever this fails to save is read again.
                let _ = self.commit(&brief, claims).await;
            }
            // If this fails, the session's timeout does the same a little later.
            let _ = self.leave(&brief, false).await;
            match end {
                End::Evicted => {}
                End::Stuck(mistake) => {
                    let looked = self.looked.notified();
                    self.tell(|roster| mistake.into_iter().for_each(|it| roster.complain(it)));
                    looked.await;
                }
                End::ForGood(error) => {
                    return self.tell(|it| it.news.push_back(News::Ended(error)));
                }
            }
            let (id, mut backoff) = (new_member_id(), Backoff::default());
            while let Err(error) = self.join(&subscription, &id).await {
                if error.retry() == Retry::Never {
                    return self.tell(|roster| roster.news.push_back(News::Ended(error)));
                }
                self.endure(error, &mut backoff).await;
            }
        }
    }

    async fn join(&self, subscription: &v1::JoinRequest, id: &str) -> Result<()> {
        let options = &self.options;
        // Giving a partition up can take one wait for a poll and another for a record.
        let release_timeout =
            options.stuck_timeout.saturating_mul(2).saturating_add(options.session_timeout);
        let millis = |time: Duration| u32::try_from(time.as_millis()).unwrap_or(u32::MAX).max(1);
        let request = v1::JoinRequest {
            group: self.name.clone(),
            member_id: id.to_owned(),
            static_id: options.static_id.clone(),
            client_name: options.client_name.clone(),
            session_timeout_ms: millis(options.session_timeout),
            release_timeout_ms: millis(release_timeout.min(MAX_RELEASE_TIMEOUT)),
            ..subscription.clone()
        };
        let _turn = self.turn.lock().await;
        self.roster.lock().holder = Some(self.holder(id));
        let sent = Instant::now();
        let reply = call!(self.client, Overwrites, groups.join(request)).await?;
        self.renew(sent, Some(required(reply.assignment, "assignment")?));
        Ok(())
    }

    pub(super) async fn leave(&self, client: &Client, keep_place: bool) -> Result<()> {
        let Some(holder) = self.roster.lock().holder.clone() else { return Ok(()) };
        let member_id = holder.member_id.to_string();
        let request = v1::LeaveRequest { group: self.name.clone(), member_id, keep_place };
        call!(client, Overwrites, groups.leave(request)).await?;
        self.roster.lock().holder = None;
        Ok(())
    }

    /// Takes the answer to a request that was `sent` then.
    fn renew(&self, sent: Instant, assignment: Option<v1::Assignment>) {
        self.tell(|roster| {
            roster.valid_until = Some(sent + self.options.session_timeout);
            assignment.into_iter().for_each(|assignment| roster.assign(assignment));
        });
    }

    async fn keep_beating(&self) -> End {
        let mut backoff = Backoff::default();
        loop {
            let outcome = tokio::select! {
                biased;
                outcome = self.beat() => outcome,
                () = self.released.notified() => continue,
            };
            match outcome {
                Ok(()) => backoff = Backoff::default(),
                Err(error) if error.kind() == ErrorKind::MemberEvicted => return End::Evicted,
                Err(error) if error.retry() == Retry::Never => return End::ForGood(error),
                Err(error) => self.endure(error, &mut backoff).await,
            }
        }
    }

    async fn beat(&self) -> Result<()> {
        let (sent, session) = (Instant::now(), self.options.session_timeout);
        let (request, wait) = {
            let roster = self.roster.lock();
            let left = roster.valid_until.map(|until| until.saturating_duration_since(sent));
            let wait = (left.unwrap_or_default() / 2).min(session / 3);
            let finishing = roster.finishing.iter().map(|claim| v1::TopicPartition {
                topic: claim.topic.name.clone(),
                partition: claim.partition,
            });
            let request = v1::HeartbeatRequest {
                group: self.name.clone(),
                member_id: roster.holder.as_ref().expect("it has joined").member_id.to_string(),
                version: roster.version,
                finishing: finishing.collect(),
                max_wait_ms: wait.as_millis() as u32,
                static_id: self.options.static_id.clone(),
            };
            (request, wait)
        };
        let (transport, patience) = (self.client.transport(), wait + session / 2);
        let mut groups = transport.groups();
        let reply =
            timeout(patience, transport.call(Effect::Reads, groups.heartbeat(request))).await;
        let reply = reply.unwrap_or_else(|_| Err(transport.timed_out(Effect::Reads, patience)))?;
        self.renew(sent, reply.assignment);
        Ok(())
    }

    /// Pauses after a failure that may pass, and reports one that has gone on for too long.
    async fn endure(&self, error: Error, backoff: &mut Backoff) {
        if backoff.is_overdue(self.options.reconnect_timeout, Instant::now()) {
            self.tell(|roster| roster.complain(error));
        }
        sleep(backoff.next_delay()).await;
    }

    /// Ends when the application has not polled, or has not finished a record, for too long.
    async fn watch(&self) -> End {
        let patience = self.options.stuck_timeout;
        let interval = (patience / 4).min(MAX_WATCH_INTERVAL);
        let (mut polls, mut idle_since) = (None, Instant::now());
        loop {
            // This wakes a consumer that is waiting for records, which then counts a poll.
            self.tell(|_| ());
            sleep(interval).await;

            let now = Instant::now();
            if polls.replace(self.polls.load(Relaxed)) != polls {
                idle_since = now;
            }
            if now - idle_since >= patience {
                return End::Stuck(None);
            }
            for claim in self.roster.lock().claims() {
                match claim.overdue(patience, now) {
                    None => {}
                    Some(Overdue::Open) => return End::Stuck(None),
                    Some(Overdue::Abandoned(offset)) => {
                        return End::Stuck(Some(ErrorKind::RecordNotDone.because(format!(
                            "the record at offset {offset} of {} was dropped without being marked \
                             done, so the group reads on from there; call `done` on each record, \
                             or choose other `Commits`",
                            claim.name()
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
