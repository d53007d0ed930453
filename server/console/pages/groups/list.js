// Consumer groups, and how far behind each is.

import { api } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { count, duration } from "../../lib/format.js";
import { sparkline } from "../../ui/chart.js";
import { live } from "../../ui/live.js";
import { badge, emptyState, link, muted, pageHeader } from "../../ui/parts.js";
import { Table } from "../../ui/table.js";
import { lagHistory, sampleLag } from "./lag.js";
/** @import { GroupState, GroupSummary, View } from "../../lib/types.js" */

const TOPICS_NAMED = 3;
/** An unknown lag sorts with the worst. */
export const UNKNOWN_RANK = Number.MAX_VALUE;

/** @param {number | null} figure Null while a partition is out of service. @param {(figure: number) => string} format */
export const ifKnown = (figure, format) => (figure === null ? badge("bad", "Unknown") : format(figure));

/** @param {GroupState} state */
export const stateBadge = (state) =>
  badge(state === "stable" ? "good" : state === "rebalancing" ? "warn" : "plain", state[0].toUpperCase() + state.slice(1));

/** @param {GroupSummary} group */
const topicLinks = ({ topics }) =>
  h("span", {},
    topics.slice(0, TOPICS_NAMED).flatMap((topic, index) => [index > 0 && ", ", link("topics", topic)]),
    topics.length > TOPICS_NAMED && muted(` and ${count(topics.length - TOPICS_NAMED)} more`));

/** @param {AbortSignal} signal @param {string} [topic] Only the groups that read it. */
export function groupList(signal, topic) {
  /** @type {Table<GroupSummary>} */
  const table = new Table({
    label: "Groups",
    text: (it) => [it.name, ...it.topics].join("\n"),
    empty: emptyState("groups", "No groups", [
      "A group appears once it has a member or a bookmark. Try ",
      h("code", {}, `tidelog consume ${topic ?? "TOPIC"} -g NAME`),
    ]),
    columns: [
      { title: "Name", cell: (it) => link("groups", it.name), sort: (it) => it.name },
      { title: "State", cell: (it) => stateBadge(it.state), sort: (it) => it.state },
      { title: "Topics", cell: topicLinks },
      { title: "Members", cell: (it) => count(it.members), sort: (it) => it.members, numeric: true },
      { title: "Behind by", cell: (it) => ifKnown(it.lag_ms, duration), sort: (it) => it.lag_ms ?? UNKNOWN_RANK, numeric: true },
      { title: "Total lag", cell: (it) => ifKnown(it.lag, count), sort: (it) => it.lag ?? UNKNOWN_RANK, numeric: true },
      { title: "Trend", cell: (it) => sparkline(lagHistory(it.name).records.slice(-60)), numeric: true },
    ],
  });
  async function update() {
    const { groups } = await api.groups(signal);
    sampleLag(groups);
    table.update(groups.filter((group) => !topic || group.topics.includes(topic)));
  }
  return live(signal, update, table.element);
}

/** @param {View} view */
export function groupsPage({ root, signal }) {
  root.append(pageHeader("Groups"), groupList(signal).element);
}
