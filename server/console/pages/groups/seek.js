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
/** @import { Review } from "../../ui/dialog.js" */

const PLACES = {
  start: "The start",
  end: "The end",
  offset: "An offset",
  shift: "Past the bookmark",
  event: "An event time",
  append: "An append time",
};

/** In records. A partition with no bookmark counts from its start. @param {Move} move */
const distance = ({ skipped, repeated }) => skipped - repeated;

/** @param {Move[]} moves */
function summary(moves) {
  /** @type {Table<Move>} */
  const table = new Table({
    label: "Moves",
    columns: [
      { title: "Partition", cell: (it) => String(it.partition) },
      { title: "From", cell: (it) => (it.old_offset === null ? muted("none") : count(it.old_offset)), numeric: true },
      { title: "To", cell: (it) => count(it.new_offset), numeric: true },
      { title: "Records", cell: (it) => `${distance(it) > 0 ? "+" : ""}${count(distance(it))}`, sort: distance, numeric: true },
    ],
  });
  table.update(moves);
  const skipped = sum(moves, (it) => it.skipped);
  const repeated = sum(moves, (it) => it.repeated);
  return [
    skipped > 0 && notice("warn", `The group will skip ${plural(skipped, "record")}.`),
    repeated > 0 && notice("info", `The group will read ${plural(repeated, "record")} again.`),
    table.element,
  ];
}

/**
 * Confirming stores the very offsets that were shown, since a position such as `-10s` or the end keeps
 * moving. If the bookmarks have gone back meanwhile, so that more would be skipped, it asks again.
 * @param {string} group @param {object} request @param {Move[]} moves @param {() => void} onMoved @returns {Review}
 */
function review(group, request, moves, onMoved) {
  return {
    summary: summary(moves),
    action: `Move ${plural(moves.length, "bookmark")}`,
    async confirm() {
      const { moves: now } = await api.seek(group, { ...request, dry_run: true });
      if (now.some((it, index) => it.skipped > moves[index].skipped)) {
        const changed = notice("warn", "Nothing was moved, because more records would be skipped than the last review said.");
        return { ...review(group, request, now, onMoved), summary: [changed, ...summary(now)] };
      }
      const done = await api.seek(group, request);
      toast(`Moved ${plural(done.moves.length, "bookmark")}`);
      onMoved();
    },
  };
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
      const offsets = moves.map(({ partition, new_offset }) => ({ partition, offset: new_offset }));
      return review(group.name, { topic: request.topic, offsets, force: request.force }, moves, onMoved);
    },
  });
}
