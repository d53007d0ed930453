// Changes a topic. Every change is a dry run first, which says what it would remove.

import { h } from "../../lib/dom.js";
import { openDialog } from "../../ui/dialog.js";
import { field, input, select } from "../../ui/form.js";
import { CHOICES, hasPolicy, MEANINGS, withDelete } from "./describe.js";
import { reviewChange } from "./review.js";
import { isUnlimited, requireUnit, unitHint, withUnit } from "./units.js";
/** @import { Settings, TopicDescription } from "../../lib/types.js" */

/**
 * A TTL brings the policy that it needs, as `tidelog topic alter --ttl` does.
 * @param {TopicDescription} topic @param {string} key @param {string} typed
 */
function assignment({ settings }, key, typed) {
  /** @type {Settings} */
  const set = { [key]: requireUnit(key, typed) };
  if (key === "retention.ms" && !isUnlimited(set[key]) && !hasPolicy(settings, "delete")) {
    set["cleanup.policy"] = withDelete(settings);
  }
  return { set };
}

/** @param {TopicDescription} topic @param {string} key @param {() => void} onChange */
export function changeSetting(topic, key, onChange) {
  const [now, choices] = [topic.settings[key], CHOICES[key]];
  const value = choices
    ? select(Object.fromEntries([...choices, now].map((it) => [it, it || "none"])), now)
    : input({ value: withUnit(key, now), required: true, onfocus: (event) => event.target.select() });
  const reset = input({ type: "checkbox", onchange: () => (value.disabled = reset.checked) });
  openDialog({
    title: `Change ${key}`,
    action: "Review",
    body: [
      field("Value", value, [MEANINGS[key], unitHint(key)].filter(Boolean).join(". ")),
      topic.overridden.includes(key) && h("label", { class: "check" }, reset, "Go back to the default"),
    ],
    submit: () => reviewChange(topic, reset.checked ? { unset: [key] } : assignment(topic, key, value.value), onChange),
  });
}

/** @param {TopicDescription} topic @param {() => void} onChange */
export function addPartitions(topic, onChange) {
  const least = topic.partition_count + 1;
  const total = input({ type: "number", required: true, min: least, value: least });
  openDialog({
    title: "Add partitions",
    action: "Review",
    body: field("New total", total, "Partitions cannot be removed, and a key may go to another one from now on."),
    submit: () => reviewChange(topic, { partitions: total.valueAsNumber }, onChange),
  });
}
