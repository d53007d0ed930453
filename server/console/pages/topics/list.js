// Every topic that the user may see.

import { api } from "../../lib/api.js";
import { findCluster } from "../../lib/cluster.js";
import { h, patch } from "../../lib/dom.js";
import { bytes, compact, count, most, sum } from "../../lib/format.js";
import { RateMeter } from "../../lib/rates.js";
import { live } from "../../ui/live.js";
import { emptyState, link, muted, pageHeader, stat, withBar } from "../../ui/parts.js";
import { Table } from "../../ui/table.js";
import { cutOffNotice } from "../cluster/health.js";
import { createTopicButton } from "./create.js";
import { policyBadges, retention } from "./describe.js";
/** @import { Topic, View } from "../../lib/types.js" */

/** @param {View} view */
export function topicsPage({ root, signal }) {
  let largest = 0;
  const meter = new RateMeter();
  const alerts = h("div", { class: "slot" });
  const stats = h("dl", { class: "stats" });

  /** @param {string} title @param {"appended_records" | "fetched_records"} way */
  const rateColumn = (title, way) => ({
    title,
    numeric: true,
    sort: (/** @type {Topic} */ topic) => meter.of(topic)?.[way] ?? 0,
    cell(/** @type {Topic} */ topic) {
      const rate = meter.of(topic)?.[way];
      return rate ? `${compact(rate)}/s` : muted("–");
    },
  });

  /** @type {Table<Topic>} */
  const table = new Table({
    label: "Topics",
    text: (topic) => topic.name,
    empty: emptyState("topics", "No topics", "There are none yet, or none that you may see.", createTopicButton()),
    columns: [
      { title: "Name", cell: (it) => link("topics", it.name), sort: (it) => it.name },
      { title: "Cleanup", cell: policyBadges },
      { title: "Retention", cell: retention },
      { title: "Partitions", cell: (it) => count(it.partition_count), sort: (it) => it.partition_count, numeric: true },
      rateColumn("Records in", "appended_records"),
      rateColumn("Records out", "fetched_records"),
      { title: "Size", cell: (it) => withBar(bytes(it.bytes), it.bytes, largest), sort: (it) => it.bytes, numeric: true },
    ],
  });

  async function update() {
    const { topics } = await api.topics(signal);
    const cluster = await findCluster(signal);
    meter.sample(topics, cluster);
    largest = most(topics, (it) => it.bytes);
    table.update(topics);
    patch(alerts, cluster && cutOffNotice(cluster));
    patch(stats,
      stat("Topics", count(topics.length)),
      stat("Partitions", count(sum(topics, (it) => it.partition_count))),
      stat("Size", bytes(sum(topics, (it) => it.bytes)), cluster && "Of one copy"));
  }

  const body = live(signal, update, alerts, stats, table.element);
  root.append(pageHeader("Topics", { actions: createTopicButton() }), body.element);
}
