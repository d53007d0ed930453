// The shapes of the HTTP API that the console uses. /v1/openapi.yaml is the contract.

/**
 * What a page is given. `signal` aborts when the user leaves it.
 * @typedef {{ root: HTMLElement, query: URLSearchParams, signal: AbortSignal, session: Session }} View
 */

/** @typedef {{ code: string, message: string }} Failure */
/** @typedef {{ user: string | null, admin: boolean }} Session */
/** @typedef {Record<string, string>} Settings */

/**
 * @typedef {{ appended_records: number, appended_bytes: number, fetched_records: number,
 *   fetched_bytes: number }} Traffic
 * @typedef {Traffic & { time: number, free_bytes: number, stored_bytes: number, connections: number }} Sample
 * @typedef {{ topic: string, partition: number, error: Failure }} Outage
 * @typedef {{ version: string, uptime_ms: number, disk: "ok" | "low" | "full", free_bytes: number,
 *   stored_bytes: number, topics: number, partitions: number, groups: number, outages: Outage[],
 *   worst_lag: { group: string, topic: string, partition: number, lag: number, lag_ms: number,
 *     group_lag: number | null } | null,
 *   groups_with_unknown_lag: number, certificate_error: string | null,
 *   oldest_transaction?: { id: string, start_time: number | null } | null }} Status
 */

/**
 * @typedef {{ id: number, peer: string | null, grpc: string, kafka: string | null, http: string | null,
 *   rack: string | null, version: string, state: "up" | "draining" | "down", duty: "full" | "draining" | "leaving",
 *   lost: boolean, disk: string, leaders: number, preferred_leaders: number, replicas: number,
 *   stored_bytes: number | null, free_bytes: number | null, traffic: Traffic | null }} ClusterNode
 * @typedef {{ leader: number | null, replicas: number[], in_sync: number[] }} Placement
 * @typedef {Placement & { topic: string, partition: number }} UnhealthyPartition
 * @typedef {{ topic: string, partition: number, from: number[], to: number[] }} PartitionMove
 * @typedef {{ nodes: ClusterNode[], node: number, controller: number | null, cut_off: boolean,
 *   under_replicated: number, leaderless: number, unhealthy: UnhealthyPartition[], balancing: boolean,
 *   moving: number, moves: PartitionMove[] }} Cluster
 */

/**
 * @typedef {{ name: string, id: string, partition_count: number, bytes: number, settings: Settings,
 *   overridden: string[], traffic: Traffic }} Topic
 * @typedef {Placement & { partition: number, start_offset: number, stable_offset: number, end_offset: number,
 *   records: number, bytes: number, segments: number, held_by?: string, error?: Failure }} Partition
 * @typedef {Topic & { partitions: Partition[] }} TopicDescription
 * @typedef {{ partitions?: number, set?: Settings, unset?: string[] }} Alteration
 * @typedef {{ settings: Settings, partition_count: number, records_removed: number,
 *   records_compacted: number, records_unexamined: number }} Altered
 */

/**
 * @typedef {{ key: string, value?: string | null, value_base64?: string }} Header
 * @typedef {{ topic: string, partition: number, offset: number, event_time: number, append_time: number,
 *   key: string | null, key_base64?: string, value: string | null, value_base64?: string,
 *   headers: Header[] }} LogRecord
 * @typedef {{ partition: number, from: number, to: number }} Missed
 * @typedef {{ records: LogRecord[], cursor: string, missed: Missed[], at_end: boolean,
 *   missing_paths?: string[] }} Page
 */

/**
 * @typedef {"empty" | "stable" | "rebalancing"} GroupState
 * @typedef {{ name: string, state: GroupState, members: number, topics: string[], lag: number | null,
 *   lag_ms: number | null }} GroupSummary
 * @typedef {{ id: string, static_id?: string, client_name: string, address: string, away: boolean,
 *   partitions: { topic: string, partition: number }[] }} Member
 * @typedef {{ topic: string, partition: number, committed: number | null, start_offset: number,
 *   end_offset: number, lag: number | null, lag_ms: number | null, expires_in_ms?: number | null,
 *   member: string | null, error?: Failure }} GroupOffset
 * @typedef {{ name: string, state: GroupState, members: Member[], offsets: GroupOffset[] }} Group
 * @typedef {{ partition: number, old_offset: number | null, new_offset: number, skipped: number,
 *   repeated: number }} Move
 */

/** @typedef {[time: number, value: number]} Point */

export {};
