// Changes a topic. Every change is a dry run first, which says what it would remove.

import { api } from "../../lib/api.js";
import { h, name } from "../../lib/dom.js";
import { count, plural } from "../../lib/format.js";
import { openDialog } from "../../ui/dialog.js";
import { field, input, select } from "../../ui/form.js";
import { notice } from "../../ui/parts.js";
import { toast } from "../../ui/toast.js";
import { CHOICES, MEANINGS, readable } from "./describe.js";
/** @import { Alteration, Topic } from "../../lib/types.js" */
/** @import { Review } from "../../ui/dialog.js" */

/** @param {string} what @param {string} before @param {string} after */
const difference = (what, before, after) =>
  h("li", {}, h("code", {}, what), h("span", {}, `${before} → `, h("strong", {}, after)));

/** @param {Topic} topic @param {Alteration} change @param {() => void} onChange @returns {Promise<Review>} */
async function review(topic, change, onChange) {
  const { settings, partition_count, records_removed } = await api.alterTopic(topic.name, { ...change, dry_run: true });
  const differences = Object.keys(settings)
    .filter((key) => settings[key] !== topic.settings[key])
    .map((key) => difference(key, readable(key, topic.settings[key]), readable(key, settings[key])));
  if (partition_count !== topic.partition_count) {
    differences.push(difference("partitions", count(topic.partition_count), count(partition_count)));
  }
  const compacts = settings["cleanup.policy"].includes("compact") && !topic.settings["cleanup.policy"].includes("compact");
  const removed = plural(records_removed, "record");
  return {
    summary: [
      h("ul", { class: "differences" }, differences.length ? differences : h("li", {}, "No value changes.")),
      records_removed > 0
        ? notice("warn", `This removes ${removed} at once, and cannot be undone.`)
        : notice("info", "No record is removed now."),
      compacts && notice("warn", "Compaction will go on to remove all but the last record of each key."),
    ],
    action: records_removed > 0 ? `Remove ${removed} and apply` : "Apply",
    danger: records_removed > 0,
    async confirm() {
      await api.alterTopic(topic.name, change);
      toast("Changed ", name(topic.name));
      onChange();
    },
  };
}

/** @param {Topic} topic @param {string} key @param {() => void} onChange */
export function changeSetting(topic, key, onChange) {
  const [now, choices] = [topic.settings[key], CHOICES[key]];
  const value = choices
    ? select(Object.fromEntries(choices.map((it) => [it, it])), now)
    : input({ value: now, required: true, onfocus: (event) => event.target.select() });
  const units = key.endsWith(".ms") ? "Such as 90s, 12h or 7d." : key.endsWith(".bytes") ? "Such as 64MiB." : "";
  const reset = input({ type: "checkbox", onchange: () => (value.disabled = reset.checked) });
  openDialog({
    title: `Change ${key}`,
    action: "Review",
    body: [
      field("Value", value, [MEANINGS[key], units].filter(Boolean).join(". ")),
      topic.overridden.includes(key) && h("label", { class: "check" }, reset, "Go back to the default"),
    ],
    submit: () => review(topic, reset.checked ? { unset: [key] } : { set: { [key]: value.value.trim() } }, onChange),
  });
}

/** @param {Topic} topic @param {() => void} onChange */
export function addPartitions(topic, onChange) {
  const least = topic.partition_count + 1;
  const total = input({ type: "number", required: true, min: least, value: least });
  openDialog({
    title: "Add partitions",
    action: "Review",
    body: field("New total", total, "Partitions cannot be removed, and a key may go to another one from now on."),
    submit: () => review(topic, { partitions: total.valueAsNumber }, onChange),
  });
}
