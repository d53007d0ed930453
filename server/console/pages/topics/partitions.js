// What each of a topic's partitions holds.

import { fill, h, name } from "../../lib/dom.js";
import { bytes, count, most } from "../../lib/format.js";
import { href } from "../../lib/routes.js";
import { badge, button, muted, withBar } from "../../ui/parts.js";
import { Table } from "../../ui/table.js";
import { isUnderReplicated, movesOf, PLACEMENT_COLUMNS } from "../cluster/copies.js";
import { addPartitions } from "./alter.js";
/** @import { Cluster, Partition, PartitionMove, TopicDescription } from "../../lib/types.js" */

/** @param {Partition} partition @param {PartitionMove | undefined} move @param {boolean} isCluster */
function state(partition, move, isCluster) {
  const { error, held_by, stable_offset } = partition;
  if (isCluster && partition.leader === null) return badge("bad", "Leaderless");
  if (error) return [badge("bad", "Out of service"), muted(error.message)];
  if (held_by) {
    return [badge("warn", "Open transaction"), muted(name(held_by), ` holds readers at ${count(stable_offset)}`)];
  }
  if (isUnderReplicated(partition, move)) return badge("warn", "Under-replicated");
  return move ? badge("info", "Moving") : badge("good", "In service");
}

/** @param {string} title @param {"start_offset" | "end_offset" | "records" | "segments"} key */
const figure = (title, key) => ({
  title,
  numeric: true,
  cell: (/** @type {Partition} */ it) => (it.error ? muted("unknown") : count(it[key])),
  sort: (/** @type {Partition} */ it) => it[key],
});

/** @param {() => void} onChange */
export function partitionsTab(onChange) {
  /** @type {TopicDescription} */
  let topic;
  let largest = 0;
  /** @type {Map<number, PartitionMove>} */
  let moves = new Map();
  /** @type {Table<Partition> | undefined} Its columns are known only with the first answer. */
  let table;
  const element = h("div");

  /** @param {boolean} isCluster @returns {Table<Partition>} */
  const createTable = (isCluster) => new Table({
    label: "Partitions",
    text: (it) => String(it.partition),
    actions: button("Add partitions", () => addPartitions(topic, onChange), { icon: "plus" }),
    columns: [
      {
        title: "Partition",
        sort: (it) => it.partition,
        cell: (it) => h("a", { href: href(["topics", topic.name], { partitions: String(it.partition) }) }, String(it.partition)),
      },
      {
        title: "State",
        cell: (it) => state(it, moves.get(it.partition), isCluster),
        sort: (it) => (it.error ? 0 : it.held_by ? 1 : isUnderReplicated(it, moves.get(it.partition)) ? 2 : 3),
      },
      ...(isCluster ? PLACEMENT_COLUMNS : []),
      figure("Start offset", "start_offset"),
      figure("End offset", "end_offset"),
      figure("Records", "records"),
      figure("Segments", "segments"),
      {
        title: "Size",
        cell: (it) => (it.error ? muted("unknown") : withBar(bytes(it.bytes), it.bytes, largest)),
        sort: (it) => it.bytes,
        numeric: true,
      },
    ],
  });
  return {
    element,
    /** @param {TopicDescription} latest @param {Cluster | null} cluster */
    update(latest, cluster) {
      if (!table) {
        table = createTable(cluster !== null);
        fill(element, table.element);
      }
      topic = latest;
      moves = movesOf(topic.name, cluster);
      largest = most(topic.partitions, (it) => it.bytes);
      table.update(topic.partitions);
    },
  };
}
