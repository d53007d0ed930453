// The question that comes before a topic is changed: what differs, and which records that costs.

import { api } from "../../lib/api.js";
import { h, name } from "../../lib/dom.js";
import { count, plural } from "../../lib/format.js";
import { notice } from "../../ui/parts.js";
import { toast } from "../../ui/toast.js";
import { hasPolicy, isIdle, readable } from "./describe.js";
import { isUnlimited } from "./units.js";
/** @import { Alteration, Altered, TopicDescription } from "../../lib/types.js" */
/** @import { Review } from "../../ui/dialog.js" */

/** @param {Altered} preview */
const lossOf = ({ records_removed, records_compacted }) => records_removed + records_compacted;

/** @param {TopicDescription} topic @param {Altered} preview */
function differences(topic, { settings, partition_count }) {
  const rows = Object.keys(settings)
    .filter((key) => key in topic.settings && settings[key] !== topic.settings[key])
    .map((key) => [key, readable(key, topic.settings[key]), readable(key, settings[key])]);
  if (partition_count !== topic.partition_count) rows.push(["partitions", count(topic.partition_count), count(partition_count)]);
  const items = rows.map(([what, before, after]) =>
    h("li", {}, h("code", {}, what), h("span", {}, `${before} → `, h("strong", {}, after))));
  return h("ul", { class: "differences" }, items.length ? items : h("li", {}, "No value changes."));
}

/** @param {TopicDescription} topic @param {Alteration} change @param {Altered} preview */
function consequences(topic, change, { settings, records_removed, records_compacted, records_unexamined }) {
  const ttl = settings["retention.ms"];
  const hasNewTtl = !isUnlimited(ttl) && hasPolicy(settings, "delete") && settings["retention.paused"] !== "true"
    && ["retention.ms", "cleanup.policy", "retention.paused"].some((key) => settings[key] !== topic.settings[key]);
  const compacts = hasPolicy(settings, "compact") && !hasPolicy(topic.settings, "compact");
  const down = topic.partitions.filter((it) => it.error).length;
  return [
    records_removed > 0 && notice("warn", `This removes ${plural(records_removed, "record")} at once, and cannot be undone.`),
    records_compacted > 0 && notice("warn",
      `Compaction will remove ${plural(records_compacted, "record")} that a later one with the same key has replaced.`),
    records_unexamined > 0 && notice("warn",
      `${plural(records_unexamined, "more record")} could not be examined, and compaction may remove some of those.`),
    records_removed + records_compacted + records_unexamined === 0 && notice("info", "No record is removed now."),
    down > 0 && notice("warn", `That leaves out ${plural(down, "partition")} out of service, where the change applies too.`),
    hasNewTtl && notice("info", `From now on, each record is removed once it is ${readable("retention.ms", ttl)} old.`),
    compacts && notice("warn", "From now on, only the last record of each key is kept."),
    ...Object.keys(change.set ?? {}).filter((key) => isIdle(settings, key)).map((key) =>
      notice("warn", `${key} has no effect until cleanup.policy includes delete.`)),
  ];
}

/**
 * Records keep ageing while a review is read, so confirming it starts with another dry run. If that
 * would remove more than was agreed to, nothing is changed and the question is asked again.
 * @param {TopicDescription} topic @param {Alteration} change @param {() => void} onChange @returns {Promise<Review>}
 */
export async function reviewChange(topic, change, onChange) {
  const dryRun = () => api.alterTopic(topic.name, { ...change, dry_run: true });

  /** @param {Altered} preview @param {Altered} [earlier] The review that turned out too low. @returns {Review} */
  function ask(preview, earlier) {
    const loss = lossOf(preview);
    // On a busy topic no exact figure lasts until it is confirmed, so the user is asked for a ceiling.
    const margin = earlier && lossOf(earlier) > 0 ? Math.max(2 * (loss - lossOf(earlier)), Math.ceil(loss / 10)) : 0;
    const isOpenEnded = preview.records_unexamined > 0;
    const agreed = `${margin ? "up to " : ""}${plural(loss + margin, "record")}`;
    return {
      summary: [
        earlier && notice("warn", "Nothing was changed, because more records would go than the last review said."),
        differences(topic, preview),
        ...consequences(topic, change, preview),
      ],
      action: isOpenEnded ? "Remove records and apply" : loss > 0 ? `Remove ${agreed} and apply` : "Apply",
      danger: isOpenEnded || loss > 0,
      async confirm() {
        const now = await dryRun();
        if (!isOpenEnded && (lossOf(now) > loss + margin || now.records_unexamined > 0)) return ask(now, preview);
        await api.alterTopic(topic.name, change);
        toast("Changed ", name(topic.name));
        onChange();
      },
    };
  }
  return ask(await dryRun());
}
