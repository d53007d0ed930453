// Where partitions' copies are, and where they are going.

import { badge, link, muted } from "../../ui/parts.js";
import { Table } from "../../ui/table.js";
/** @import { Cluster, PartitionMove, Placement, UnhealthyPartition } from "../../lib/types.js" */
/** @import { Column } from "../../ui/table.js" */

/** A topic's moves, by partition. @param {string} topic @param {Cluster | null} cluster */
export const movesOf = (topic, cluster) =>
  new Map(cluster?.moves.filter((it) => it.topic === topic).map((it) => [it.partition, it]));

/** The extra copies that a move makes do not count. @param {Placement} placement @param {PartitionMove} [move] */
export const usualCopies = ({ replicas }, move) => (move ? Math.min(move.from.length, move.to.length) : replicas.length);

/** @param {Placement} placement @param {PartitionMove} [move] */
export const isUnderReplicated = (placement, move) => placement.in_sync.length < usualCopies(placement, move);

/** @param {number[]} ids */
const nodeList = (ids) => (ids.length ? ids.join(", ") : muted("none"));

/** @type {Column<Placement>[]} */
export const PLACEMENT_COLUMNS = [
  { title: "Leader", cell: (it) => nodeList(it.leader === null ? [] : [it.leader]), sort: (it) => it.leader ?? 0 },
  { title: "Copies on", cell: (it) => nodeList(it.replicas) },
  {
    title: "In sync",
    cell: (it) => nodeList(it.replicas.filter((id) => it.in_sync.includes(id))),
    sort: (it) => it.in_sync.length,
  },
];

/** @type {Column<{ topic: string, partition: number }>[]} */
const PARTITION_COLUMNS = [
  { title: "Topic", cell: (it) => link("topics", it.topic, "partitions"), sort: (it) => it.topic },
  { title: "Partition", cell: (it) => String(it.partition), sort: (it) => it.partition },
];

/** @returns {Table<UnhealthyPartition>} */
export const unhealthyTable = () =>
  new Table({
    label: "Unhealthy partitions",
    text: (it) => it.topic,
    columns: /** @type {Column<UnhealthyPartition>[]} */ ([
      ...PARTITION_COLUMNS,
      {
        title: "State",
        cell: (it) => (it.leader === null ? badge("bad", "Leaderless") : badge("warn", "Under-replicated")),
        sort: (it) => Number(it.leader !== null),
      },
      ...PLACEMENT_COLUMNS,
    ]),
  });

/** The first of a partition's nodes is its preferred leader. @param {PartitionMove} move */
function change({ from, to }) {
  const gained = to.filter((id) => !from.includes(id));
  const lost = from.filter((id) => !to.includes(id));
  if (gained.length && lost.length) return `Node ${lost.join(", ")} → ${gained.join(", ")}`;
  if (gained.length) return `New on node ${gained.join(", ")}`;
  return lost.length ? `Off node ${lost.join(", ")}` : `Node ${to[0]} to lead`;
}

/** @param {string} label @returns {Table<PartitionMove>} */
export const moveTable = (label) =>
  new Table({
    label,
    columns: /** @type {Column<PartitionMove>[]} */ ([
      ...PARTITION_COLUMNS,
      { title: "From", cell: (it) => nodeList(it.from) },
      { title: "To", cell: (it) => nodeList(it.to) },
      { title: "Change", cell: change },
    ]),
  });
