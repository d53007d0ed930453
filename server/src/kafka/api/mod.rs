//! One file for each API that is served. Each begins with its versions and its differences from Kafka.
//! A new API also needs a row in `table`.

#![allow(refining_impl_trait, reason = "naming its response makes a handler easier to read")]

mod acls;
mod add_offsets_to_txn;
mod add_partitions_to_txn;
mod alter_configs;
mod alter_partition_reassignments;
mod alter_user_scram_credentials;
mod api_versions;
mod consumer_group_describe;
mod consumer_group_heartbeat;
mod create_acls;
mod create_partitions;
mod create_topics;
mod delete_acls;
mod delete_groups;
mod delete_records;
mod delete_topics;
mod describe_acls;
mod describe_client_quotas;
mod describe_cluster;
mod describe_configs;
mod describe_groups;
mod describe_log_dirs;
mod describe_producers;
mod describe_quorum;
mod describe_topic_partitions;
mod describe_transactions;
mod describe_user_scram_credentials;
mod elect_leaders;
mod end_txn;
mod fetch;
mod find_coordinator;
mod groups;
mod heartbeat;
mod incremental_alter_configs;
mod init_producer_id;
mod join_group;
mod leave_group;
mod list_groups;
mod list_offsets;
mod list_partition_reassignments;
mod list_transactions;
mod lists;
mod metadata;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod offset_for_leader_epoch;
mod operations;
mod prelude;
mod produce;
mod sasl_authenticate;
mod sasl_handshake;
mod sync_group;
pub mod table;
mod transactions;
mod txn_offset_commit;
mod write_txn_markers;

pub use api_versions::versions_refusal;
pub use produce::write_all;
pub use write_txn_markers::AbortTransaction;
