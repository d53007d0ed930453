// What each of a topic's partitions holds.

import { h, name } from "../../lib/dom.js";
import { bytes, count, most } from "../../lib/format.js";
import { href } from "../../lib/routes.js";
import { badge, button, muted, withBar } from "../../ui/parts.js";
import { Table } from "../../ui/table.js";
import { addPartitions } from "./alter.js";
/** @import { Partition, TopicDescription } from "../../lib/types.js" */

/** @param {Partition} partition */
function state({ error, held_by, stable_offset, leader, replicas, in_sync }) {
  if (error) return [badge("bad", "Out of service"), muted(error.message)];
  if (held_by) {
    return [badge("warn", "Open transaction"), muted(name(held_by), ` holds readers at ${count(stable_offset)}`)];
  }
  const copies = replicas.length > 1 && muted(`Node ${leader} leads, ${in_sync.length} of ${replicas.length} copies in sync`);
  return [in_sync.length < replicas.length ? badge("warn", "Short of copies") : badge("good", "In service"), copies];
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
  /** @type {Table<Partition>} */
  const table = new Table({
    label: "Partitions",
    text: (it) => String(it.partition),
    actions: button("Add partitions", () => addPartitions(topic, onChange), { icon: "plus" }),
    columns: [
      {
        title: "Partition",
        sort: (it) => it.partition,
        cell: (it) => h("a", { href: href(["topics", topic.name], { partitions: String(it.partition) }) }, String(it.partition)),
      },
      { title: "State", cell: state, sort: (it) => (it.error ? 0 : it.held_by ? 1 : 2) },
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
    element: table.element,
    /** @param {TopicDescription} latest */
    update(latest) {
      topic = latest;
      largest = most(topic.partitions, (it) => it.bytes);
      table.update(topic.partitions);
    },
  };
}
