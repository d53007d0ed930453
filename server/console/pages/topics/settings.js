// A topic's settings, and what each means.

import { h } from "../../lib/dom.js";
import { badge, emptyState, muted } from "../../ui/parts.js";
import { Table } from "../../ui/table.js";
import { changeSetting } from "./alter.js";
import { isIdle, MEANINGS, readable } from "./describe.js";
/** @import { TopicDescription } from "../../lib/types.js" */

/** @param {() => void} onChange */
export function settingsTab(onChange) {
  /** @type {TopicDescription} */
  let topic;

  /** @param {string} key */
  const value = (key) => [
    h("strong", { title: topic.settings[key] }, readable(key, topic.settings[key])),
    topic.overridden.includes(key) && badge("info", "Custom"),
    isIdle(topic.settings, key) && badge("warn", "Not in force"),
  ];
  /** @param {string} key */
  const edit = (key) =>
    h("button", {
      type: "button", class: "button small", "aria-label": `Edit ${key}`,
      onclick: () => changeSetting(topic, key, onChange),
    }, "Edit");

  /** @type {Table<string>} */
  const table = new Table({
    label: "Settings",
    text: (key) => key,
    empty: emptyState("lock", "You lack the right to see the settings", "It is describe-configs, which read includes."),
    columns: [
      { title: "Setting", cell: (key) => h("code", {}, key) },
      { title: "Value", cell: value },
      { title: "Meaning", cell: (key) => muted(MEANINGS[key]) },
      { title: "Change", cell: edit, numeric: true },
    ],
  });
  return {
    element: table.element,
    /** @param {TopicDescription} latest */
    update(latest) {
      topic = latest;
      const keys = new Set([...Object.keys(MEANINGS), ...Object.keys(topic.settings)]);
      table.update([...keys].filter((key) => key in topic.settings));
    },
  };
}
