//! Answering the other nodes of the cluster. This is the list of all the calls that the broker takes.

use std::future::ready;

use bytes::Bytes;
use futures_util::FutureExt;
use tidelog_protocol::ErrorKind;

use crate::backup::{BackupNotice, EndPause, LendImages, ReadImage};
use crate::broker::Broker;
use crate::cluster::{Call, CatchUp, GetQuorum, Message, Ping, Push, Report, refusal};
use crate::forwarded_append::{Append, AwaitCommit};
use crate::groups::{GetPendingBookmarks, GetProgress, PlanMove};
use crate::partitions::{
    ApplyTrim, AwaitReadable, Compact, Fetch, ForPartition, GetStats, GetTopicFigures, Latest,
    Locate, PlanTrim, Query,
};
use crate::queues::StoreDeadLetters;
use crate::topics::{CountRemoved, CountSuperseded};
use crate::transactions::{AdmitProducer, ListActive, ToParticipant};

impl Broker {
    /// Returns the encoded reply. This may block on the local disk.
    pub async fn answer_peer(&self, message: Message) -> Bytes {
        let Broker { partitions, groups, transactions, lender, .. } = self;
        let cluster = self.cluster().expect("only a node has peers");
        if let Err(error) = cluster.catch_up(message.version).await {
            return refusal(error);
        }
        let name = message.name.clone();
        // Each future is boxed, so that no call is as large as the largest.
        macro_rules! answer {
            ($handle:expr) => {
                message.answer($handle).boxed()
            };
        }
        macro_rules! query {
            ($Query:ty) => {
                answer!(|call: ForPartition<$Query>| ready(partitions.answer(&call)))
            };
        }
        let reply = match name.as_str() {
            Ping::NAME => {
                answer!(|ping: Ping| cluster.answer_ping(ping, || self.history.figures()))
            }
            GetQuorum::NAME => answer!(|_: GetQuorum| ready(Ok(cluster.quorum()))),
            GetTopicFigures::NAME => {
                answer!(|call: GetTopicFigures| ready(Ok(partitions.own_topic_figures(call))))
            }
            BackupNotice::NAME => answer!(|call: BackupNotice| ready(lender.take_notice(call))),
            LendImages::NAME => answer!(|call: LendImages| lender.lend(call)),
            EndPause::NAME => answer!(|call: EndPause| lender.end_pause(call)),
            ReadImage::NAME => answer!(|call: ReadImage| ready(lender.read(call))),
            Push::NAME => answer!(|push: Push| ready(Ok(cluster.take_push(push)))),
            Report::NAME => answer!(|report: Report| async {
                cluster.take_report(report);
                Ok(())
            }),
            CatchUp::NAME => answer!(|_: CatchUp| ready(Ok(()))),
            Append::NAME => answer!(|call: Append| self.append_for_peer(call)),
            AwaitCommit::NAME => answer!(|call: AwaitCommit| self.await_commit(call)),
            AwaitReadable::NAME => answer!(|call: AwaitReadable| partitions.await_readable(call)),
            ApplyTrim::NAME => answer!(|call: ApplyTrim| partitions.apply_trim(call)),
            AdmitProducer::NAME => answer!(|call: AdmitProducer| transactions.admit_here(call)),
            ToParticipant::NAME => {
                answer!(|call: ToParticipant| transactions.participants.receive(call))
            }
            ListActive::NAME => answer!(|_: ListActive| transactions.list_active_here()),
            GetPendingBookmarks::NAME => {
                answer!(|call: GetPendingBookmarks| groups.pending_here(call).committed())
            }
            StoreDeadLetters::NAME => {
                answer!(|call: StoreDeadLetters| self.queues.store_here(call))
            }
            Fetch::NAME => query!(Fetch),
            Locate::NAME => query!(Locate),
            GetStats::NAME => query!(GetStats),
            Latest::NAME => query!(Latest),
            PlanTrim::NAME => query!(PlanTrim),
            Compact::NAME => query!(Compact),
            CountRemoved::NAME => query!(CountRemoved),
            CountSuperseded::NAME => query!(CountSuperseded),
            GetProgress::NAME => query!(GetProgress),
            PlanMove::NAME => query!(PlanMove),
            _ => {
                return refusal(
                    ErrorKind::Internal
                        .because(format!("this node does not know the call {name:?}")),
                );
            }
        };
        reply.await
    }
}
