// One topic: its totals, and a tab each for its records, partitions, groups and settings.

import { api } from "../../lib/api.js";
import { findCluster } from "../../lib/cluster.js";
import { h, name, patch } from "../../lib/dom.js";
import { bytes, compact, count, plural, sum } from "../../lib/format.js";
import { RateMeter } from "../../lib/rates.js";
import { href } from "../../lib/routes.js";
import { confirmDeletion } from "../../ui/dialog.js";
import { live } from "../../ui/live.js";
import { button, notice, pageHeader, stat } from "../../ui/parts.js";
import { toast } from "../../ui/toast.js";
import { isUnderReplicated, movesOf, usualCopies } from "../cluster/copies.js";
import { cutOffNotice } from "../cluster/health.js";
import { groupList } from "../groups/list.js";
import { RecordBrowser } from "../records/browser.js";
import { produceDialog } from "../records/produce.js";
import { retention } from "./describe.js";
import { partitionsTab } from "./partitions.js";
import { settingsTab } from "./settings.js";
/** @import { Cluster, TopicDescription, View } from "../../lib/types.js" */

/** @typedef {{ element: HTMLElement, update?: (topic: TopicDescription, cluster: Cluster | null) => void }} Tab */

const TABS = { records: "Records", partitions: "Partitions", groups: "Groups", settings: "Settings" };

/** A partition that is out of service cannot be counted. @param {TopicDescription} topic */
const recordCount = ({ partitions }) =>
  `${partitions.some((it) => it.error) ? "At least " : ""}${count(sum(partitions, (it) => it.records))}`;

/** @param {TopicDescription} topic */
function deleteTopic(topic) {
  const size = `${recordCount(topic).toLowerCase()} at present, in ${bytes(topic.bytes)}`;
  const loss = `This deletes all of its records (${size}), and every group's bookmarks on it.`;
  confirmDeletion("topic", topic.name, loss, async () => {
    await api.deleteTopic(topic.name);
    toast("Deleted ", name(topic.name));
    location.hash = href(["topics"]);
  });
}

/** Partitions can differ in their number of copies. @param {TopicDescription} topic @param {Cluster} cluster */
function copies(topic, cluster) {
  const moves = movesOf(topic.name, cluster);
  const numbers = [...new Set(topic.partitions.map((it) => usualCopies(it, moves.get(it.partition))))].sort((a, b) => a - b);
  const short = topic.partitions.filter((it) => isUnderReplicated(it, moves.get(it.partition))).length;
  const range = numbers.length > 1 ? `${numbers[0]}–${numbers.at(-1)}` : String(numbers[0]);
  return stat("Copies", range, short ? `${plural(short, "partition")} under-replicated` : "All in sync");
}

/** @param {TopicDescription} topic @param {RateMeter} meter @param {Cluster | null} cluster */
function totals(topic, meter, cluster) {
  const rate = meter.of(topic);
  const isPartial = cluster && topic.partitions.some((it) => it.error);
  return [
    stat("Records", recordCount(topic)),
    stat("Size", bytes(topic.bytes), isPartial ? "Of the partitions in service" : cluster && "Of one copy"),
    stat("Partitions", count(topic.partition_count)),
    cluster && copies(topic, cluster),
    stat("Retention", retention(topic)),
    stat("Records in", rate ? `${compact(rate.appended_records)}/s` : "–"),
    stat("Records out", rate ? `${compact(rate.fetched_records)}/s` : "–"),
  ];
}

/** @param {View} view @param {string} topicName @param {string} [wanted] */
export function topicPage(view, topicName, wanted) {
  const current = wanted && Object.hasOwn(TABS, wanted) ? wanted : "records";
  /** @type {TopicDescription} */
  let topic;
  const meter = new RateMeter();
  const stats = h("dl", { class: "stats" });
  const alerts = h("div", { class: "slot" });
  const refresh = () => body.refresh();

  /** @returns {Tab} */
  function openTab() {
    if (current === "partitions") return partitionsTab(refresh);
    if (current === "settings") return settingsTab(refresh);
    if (current === "groups") return groupList(view.signal, topicName);
    return new RecordBrowser(view, topicName);
  }
  const tab = openTab();

  function onProduced() {
    refresh();
    if (tab instanceof RecordBrowser) tab.showNews();
  }
  const actions = h("div", { class: "actions", hidden: true },
    button("Delete", () => deleteTopic(topic), { icon: "trash" }),
    button("Produce", () => produceDialog(topic, onProduced), { icon: "plus", kind: "primary" }));

  async function update() {
    topic = await api.topic(topicName, view.signal);
    const cluster = await findCluster(view.signal);
    meter.sample([topic], cluster);
    patch(stats, totals(topic, meter, cluster));
    const down = topic.partitions.filter((it) => it.error);
    const why = down[0]?.error?.message;
    patch(alerts,
      cluster && cutOffNotice(cluster), why && notice("bad", `${plural(down.length, "partition")} out of service: ${why}`));
    actions.hidden = false;
    tab.update?.(topic, cluster);
  }

  const tabs = h("nav", { class: "tabs", "aria-label": "Topic" }, Object.entries(TABS).map(([id, label]) =>
    h("a", { href: href(["topics", topicName, id]), "aria-current": id === current && "page" }, label)));
  const body = live(view.signal, update, alerts, stats, tabs, tab.element);
  view.root.append(pageHeader(topicName, { parent: "Topics", actions }), body.element);
}
