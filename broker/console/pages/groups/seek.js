// Moves a group's bookmarks on one topic, after showing where each would go.

import { api } from "../../lib/api.js";
import { h, name } from "../../lib/dom.js";
import { count, most, plural, sum } from "../../lib/format.js";
import { parsePartitions } from "../../lib/partitions.js";
import { openDialog } from "../../ui/dialog.js";
import { field, input, select } from "../../ui/form.js";
import { muted, notice } from "../../ui/parts.js";
import { positionPicker } from "../../ui/position.js";
import { Table } from "../../ui/table.js";
import { toast } from "../../ui/toast.js";
/** @import { Group, Move } from "../../lib/types.js" */

const PLACES = {
  start: "The start",
  end: "The end",
  offset: "An offset",
  shift: "Past the bookmark",
  event: "An event time",
  append: "An append time",
};

/** @param {Move} move */
const distance = ({ old_offset, new_offset }) => new_offset - (old_offset ?? new_offset);

/** @param {Move[]} moves */
function summary(moves) {
  /** @type {Table<Move>} */
  const table = new Table({
    label: "Moves",
    columns: [
      { title: "Partition", cell: (it) => String(it.partition) },
      { title: "From", cell: (it) => (it.old_offset === null ? muted("none") : count(it.old_offset)), numeric: true },
      { title: "To", cell: (it) => count(it.new_offset), numeric: true },
      { title: "Change", cell: (it) => `${distance(it) > 0 ? "+" : ""}${count(distance(it))}`, sort: distance, numeric: true },
    ],
  });
  table.update(moves);
  const skipped = sum(moves, (it) => Math.max(0, distance(it)));
  const repeated = sum(moves, (it) => Math.max(0, -distance(it)));
  return [
    skipped > 0 && notice("warn", `The group will skip ${plural(skipped, "offset")}.`),
    repeated > 0 && notice("info", `The group will read ${plural(repeated, "offset")} again.`),
    table.element,
  ];
}

/** @param {Group} group @param {() => void} onMoved */
export function seekDialog(group, onMoved) {
  const topic = select(Object.fromEntries(group.offsets.map((it) => [it.topic, it.topic])));
  const partitions = input({ placeholder: "All, or 1,4-7" });
  const to = positionPicker("Move to", PLACES);
  const force = input({ type: "checkbox" });

  openDialog({
    title: ["Seek ", name(group.name)],
    action: "Review",
    body: [
      h("div", { class: "row" }, field("Topic", topic), field("Partitions", partitions)),
      h("div", { class: "row" }, to.fields),
      group.members.length > 0 && h("label", { class: "check" }, force, "Overrule the group's members, who are reading now"),
    ],
    async submit() {
      const { position, time } = to.read();
      const total = 1 + most(group.offsets, (it) => (it.topic === topic.value ? it.partition : 0));
      const request = {
        topic: topic.value,
        to: position,
        time,
        partitions: partitions.value.trim() ? parsePartitions(partitions.value, total) : undefined,
        force: force.checked,
      };
      const { moves } = await api.seek(group.name, { ...request, dry_run: true });
      return {
        summary: summary(moves),
        action: `Move ${plural(moves.length, "bookmark")}`,
        async confirm() {
          const done = await api.seek(group.name, request);
          toast(`Moved ${plural(done.moves.length, "bookmark")}`);
          onMoved();
        },
      };
    },
  });
}
