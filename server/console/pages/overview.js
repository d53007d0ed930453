// How the broker is doing: what needs attention, its totals, and charts of the last hour.

import { api, codeOf } from "../lib/api.js";
import { findCluster } from "../lib/cluster.js";
import { fill, h, name, patch } from "../lib/dom.js";
import { bytes, compact, count, duration, plural, sum, timestamp } from "../lib/format.js";
import { Chart } from "../ui/chart.js";
import { segmented } from "../ui/form.js";
import { live } from "../ui/live.js";
import { badge, errorState, link, muted, notice, pageHeader, stat } from "../ui/parts.js";
import { Table } from "../ui/table.js";
import { clusterHealth, cutOffNotice, shareUp } from "./cluster/health.js";
import { createTopicButton } from "./topics/create.js";
/** @import { Cluster, Outage, Point, Sample, Status, Traffic, View } from "../lib/types.js" */

/** @type {Record<string, number>} */
const RANGES = { "5m": 300_000, "15m": 900_000, "1h": 3_600_000 };
const MAX_POINTS = 300;
const LONG_TRANSACTION_MS = 60_000;

let range = "5m";

/** Per second. A total that falls means that the broker restarted. @param {Sample[]} samples @param {keyof Traffic} total */
const rates = (samples, total) =>
  samples.slice(1).map((sample, index) => {
    const before = samples[index];
    const rate = (1000 * Math.max(0, sample[total] - before[total])) / Math.max(1, sample.time - before.time);
    return /** @type {Point} */ ([sample.time, rate]);
  });

/** @param {Sample[]} samples @param {keyof Sample} gauge @returns {Point[]} */
const levels = (samples, gauge) => samples.map((sample) => [sample.time, sample[gauge]]);

function createCharts() {
  const names = ["In", "Out"];
  const records = new Chart({ title: "Records a second", names, format: compact });
  const traffic = new Chart({ title: "Throughput", names, format: (it) => `${bytes(it)}/s`, scale: "bytes" });
  const stored = new Chart({ title: "Disk used", names: ["Stored"], format: bytes, scale: "bytes" });
  const free = new Chart({ title: "Disk free", names: ["Free"], format: bytes, scale: "bytes" });
  return {
    element: h("div", { class: "charts tall" }, [records, traffic, stored, free].map((chart) => chart.element)),
    /** @param {Sample[]} all */
    draw(all) {
      const recent = all.filter(({ time }) => time >= all[all.length - 1].time - RANGES[range]);
      const stride = Math.ceil(recent.length / MAX_POINTS);
      const samples = recent.filter((_, index) => (recent.length - 1 - index) % stride === 0);
      records.update(rates(samples, "appended_records"), rates(samples, "fetched_records"));
      traffic.update(rates(samples, "appended_bytes"), rates(samples, "fetched_bytes"));
      stored.update(levels(samples, "stored_bytes"));
      free.update(levels(samples, "free_bytes"));
    },
  };
}

/** In a cluster, the status tells of the answering node's disk and copies. @param {Cluster | null} cluster */
const where = (cluster) => (cluster ? ` on node ${cluster.node}` : "");

/** @param {Status} status @param {Cluster | null} cluster */
function health({ disk, outages, certificate_error }, cluster) {
  if (disk === "full") return badge("bad", `Disk full${where(cluster)}`);
  if (outages.length) return badge("bad", `${plural(outages.length, "partition")} out of service${where(cluster)}`);
  if (certificate_error) return badge("bad", `Certificate problem${where(cluster)}`);
  const trouble = cluster && clusterHealth(cluster);
  if (trouble) return h("a", { href: "#/cluster" }, trouble);
  return disk === "low" ? badge("warn", `Disk low${where(cluster)}`) : badge("good", "Healthy");
}

/** @param {Status} status @param {Cluster | null} cluster */
function warnings({ disk, free_bytes, certificate_error, oldest_transaction: open }, cluster) {
  const effect = cluster ? "its copies take no new records" : "new records are refused";
  return [
    cluster && cutOffNotice(cluster),
    certificate_error && notice("bad", certificate_error),
    disk === "full" && notice("bad", `The disk${where(cluster)} is full, so ${effect}. Delete or trim a topic, or add space.`),
    disk === "low" && notice("warn", `The disk${where(cluster)} is running low: ${bytes(free_bytes)} is free.`),
    open?.start_time && Date.now() - open.start_time > LONG_TRANSACTION_MS
      ? notice("warn", "The transaction ", name(open.id), ` has held readers back since ${timestamp(open.start_time)} UTC.`)
      : null,
  ];
}

/** The group with the oldest unread record, and its lag in all its partitions. @param {Status} status */
function worstLag({ worst_lag: worst, groups_with_unknown_lag: unknown }) {
  const doubt = `${plural(unknown, "group")} with a partition out of service`;
  if (!worst) return unknown ? stat("Worst lag", "Unknown", doubt) : stat("Worst lag", "None", "No group is behind");
  const records = worst.group_lag === null ? "lag unknown" : plural(worst.group_lag, "record");
  const age = `${unknown ? "At least " : ""}${duration(worst.lag_ms)}`;
  return stat("Worst lag", age, [link("groups", worst.group), ` · ${records}`]);
}

/** @param {Status} status @param {Cluster | null} cluster */
function stored({ stored_bytes, free_bytes }, cluster) {
  if (!cluster) return stat("Stored", bytes(stored_bytes), `${bytes(free_bytes)} free`);
  const least = Math.min(free_bytes, ...cluster.nodes.flatMap((it) => it.free_bytes ?? []));
  const total = sum(cluster.nodes, (it) => it.stored_bytes ?? 0);
  return stat("Stored in all copies", bytes(total), `${bytes(least)} free on the fullest node`);
}

/** @param {Status} status @param {Sample | undefined} latest @param {Cluster | null} cluster */
function totals(status, latest, cluster) {
  return [
    cluster && stat("Nodes up", shareUp(cluster), h("a", { href: "#/cluster" }, "See the cluster")),
    stat("Topics", count(status.topics), plural(status.partitions, "partition")),
    stat("Groups", count(status.groups), latest && plural(latest.connections, "connection")),
    stored(status, cluster),
    worstLag(status),
    stat(cluster ? `Uptime of node ${cluster.node}` : "Uptime", duration(status.uptime_ms), `Version ${status.version}`),
  ];
}

/** @returns {Table<Outage>} */
const outageTable = () =>
  new Table({
    label: "Partitions out of service",
    columns: [
      { title: "Topic", cell: (it) => link("topics", it.topic) },
      { title: "Partition", cell: (it) => String(it.partition), numeric: true },
      { title: "Why", cell: (it) => it.error.message },
    ],
  });

/** @param {View} view */
export function overviewPage({ root, signal }) {
  /** @type {Sample[]} */
  let samples = [];
  /** @type {Cluster | null} */
  let cluster = null;
  const state = h("span");
  const alerts = h("div", { class: "slot" });
  const stats = h("dl", { class: "stats" });
  const outages = outageTable();
  const charts = createCharts();
  const chartsSlot = h("div", {}, charts.element);
  const footnote = h("p", { class: "footnote" },
    "The charts add up the nodes that are up. Disk used counts every copy, and disk free is that of the fullest node.");
  const welcome = h("div", { class: "card welcome" },
    h("div", {}, h("h2", {}, "There are no topics yet"), muted("Make one here, or let a Kafka client make it.")),
    createTopicButton());

  async function updateHistory() {
    try {
      const fresh = await api.history(samples.at(-1)?.time, signal);
      samples = [...samples, ...fresh.samples].filter(({ time }, _, all) => time >= all[all.length - 1].time - RANGES["1h"]);
      charts.draw(samples);
    } catch (error) {
      if (codeOf(error) !== "permission_denied") throw error;
      fill(chartsSlot, errorState(error));
    }
  }

  /** A failure is left to the status, which says more of its cause. */
  async function updateCluster() {
    cluster = await findCluster(signal).catch(() => cluster);
  }

  async function update() {
    const [status] = await Promise.all([api.status(signal), updateCluster(), updateHistory()]);
    patch(state, health(status, cluster));
    patch(alerts, warnings(status, cluster));
    patch(stats, totals(status, samples.at(-1), cluster));
    footnote.hidden = !cluster;
    outages.update(status.outages);
    outages.element.hidden = status.outages.length === 0;
    welcome.hidden = status.topics > 0;
  }

  const ranges = segmented("Time range", Object.keys(RANGES), range, (choice) => {
    range = choice;
    charts.draw(samples);
  });
  root.append(
    pageHeader("Overview", { actions: [state, ranges] }),
    live(signal, update, alerts, outages.element, welcome, stats, chartsSlot, footnote).element,
  );
}
