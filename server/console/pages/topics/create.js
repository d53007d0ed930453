// Makes a topic. What is left empty takes the broker's default.

import { api } from "../../lib/api.js";
import { h, name } from "../../lib/dom.js";
import { href } from "../../lib/routes.js";
import { openDialog } from "../../ui/dialog.js";
import { field, input, select, textarea } from "../../ui/form.js";
import { button } from "../../ui/parts.js";
import { toast } from "../../ui/toast.js";
import { areHidden, isIdle, withDelete } from "./describe.js";
import { isUnlimited, requireUnit } from "./units.js";

/** @param {string} text */
function parseSettings(text) {
  return text.split("\n").filter((line) => line.trim()).map((line) => {
    const [key, ...value] = line.split("=");
    if (value.length === 0) throw new Error(`A setting is written as name=value, which "${line}" is not.`);
    return [key.trim(), value.join("=").trim()];
  });
}

function createTopic() {
  const topic = input({ required: true });
  const partitions = input({ type: "number", min: 1, placeholder: "Default" });
  const policy = select({ "": "Default", "delete": "Delete", "compact": "Compact", "compact,delete": "Compact and delete" });
  const ttl = input({ placeholder: "Default" });
  const more = textarea({ rows: 2, placeholder: "segment.bytes=64MiB" });
  openDialog({
    title: "Create a topic",
    action: "Create",
    body: [
      field("Name", topic, "Letters, digits, dots, dashes and underscores."),
      h("div", { class: "row" },
        field("Partitions", partitions), field("Cleanup", policy), field("Retention", ttl, "Such as 12h, 7d or none.")),
      field("Other settings", more, "One on each line."),
    ],
    async submit() {
      const given = [["cleanup.policy", policy.value], ["retention.ms", requireUnit("retention.ms", ttl.value)]];
      const settings = Object.fromEntries([...given.filter(([, value]) => value), ...parseSettings(more.value)]);
      // A TTL brings the policy that it needs, as with `tidelog topic create --compact --ttl`.
      const hasTtl = "retention.ms" in settings && !isUnlimited(settings["retention.ms"]);
      if (hasTtl && settings["cleanup.policy"] === "compact") settings["cleanup.policy"] = "compact,delete";
      const made = await api.createTopic({
        name: topic.value.trim(),
        partitions: partitions.value ? partitions.valueAsNumber : undefined,
        settings,
      });
      // The broker's default policy can lack delete, too.
      if (hasTtl && !areHidden(made.settings) && isIdle(made.settings, "retention.ms")) {
        await api.alterTopic(made.name, { set: { "cleanup.policy": withDelete(made.settings) } });
      }
      toast("Created ", name(made.name));
      location.hash = href(["topics", made.name]);
    },
  });
}

export const createTopicButton = () => button("Create topic", createTopic, { icon: "plus", kind: "primary" });
