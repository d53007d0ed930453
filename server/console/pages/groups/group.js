// One group: its lag over time, its bookmarks and its members.

import { api } from "../../lib/api.js";
import { h, name, patch } from "../../lib/dom.js";
import { compact, count, duration, most, plural, sum } from "../../lib/format.js";
import { href, recordHref } from "../../lib/routes.js";
import { Chart } from "../../ui/chart.js";
import { confirmDeletion, showRefusal } from "../../ui/dialog.js";
import { live } from "../../ui/live.js";
import { badge, button, emptyState, link, muted, notice, pageHeader, stat, withBar } from "../../ui/parts.js";
import { Table } from "../../ui/table.js";
import { toast } from "../../ui/toast.js";
import { lagHistory, sampleLag } from "./lag.js";
import { ifKnown, stateBadge, UNKNOWN_RANK } from "./list.js";
import { seekDialog } from "./seek.js";
/** @import { Group, GroupOffset, Member, View } from "../../lib/types.js" */

/** @param {GroupOffset} offset */
const bookmark = ({ topic, partition, committed }) =>
  committed === null ? muted("none") : h("a", { href: recordHref(topic, partition, committed) }, count(committed));

/** @param {Member | undefined} member */
const awayBadge = (member) => member?.away && badge("warn", "Away");

/** @param {() => number} worstLag @param {(id: string) => Member | undefined} memberOf @returns {Table<GroupOffset>} */
const offsetTable = (worstLag, memberOf) =>
  new Table({
    label: "Partitions",
    text: (it) => `${it.topic} ${it.partition} ${it.member ?? ""}`,
    empty: emptyState("topics", "No partitions", "The group reads no topic that you may see."),
    columns: [
      { title: "Topic", cell: (it) => link("topics", it.topic), sort: (it) => it.topic },
      {
        title: "Member",
        cell: (it) => (it.member ? [name(it.member), awayBadge(memberOf(it.member))] : muted("–")),
        sort: (it) => it.member ?? "",
      },
      { title: "Partition", cell: (it) => String(it.partition), sort: (it) => it.partition, numeric: true },
      { title: "Bookmark", cell: bookmark, sort: (it) => it.committed ?? -1, numeric: true },
      {
        title: "End offset",
        cell: (it) => (it.error ? badge("bad", "Out of service") : count(it.end_offset)),
        sort: (it) => it.end_offset,
        numeric: true,
      },
      { title: "Behind by", cell: (it) => ifKnown(it.lag_ms, duration), sort: (it) => it.lag_ms ?? UNKNOWN_RANK, numeric: true },
      {
        title: "Lag",
        cell: (it) => (it.lag === null ? ifKnown(it.lag, count) : withBar(count(it.lag), it.lag, worstLag())),
        sort: (it) => it.lag ?? UNKNOWN_RANK,
        numeric: true,
      },
    ],
  });

/** @returns {Table<Member>} */
const memberTable = () =>
  new Table({
    label: "Members",
    columns: [
      { title: "Member", cell: (it) => [name(it.id), it.static_id && badge("info", name(it.static_id))], sort: (it) => it.id },
      { title: "State", cell: (it) => awayBadge(it) || badge("good", "Present"), sort: (it) => Number(it.away) },
      { title: "Client", cell: (it) => name(it.client_name), sort: (it) => it.client_name },
      { title: "Address", cell: (it) => it.address },
      { title: "Partitions", cell: (it) => count(it.partitions.length), sort: (it) => it.partitions.length, numeric: true },
    ],
  });

/** Warns once an unread record has used up half of its TTL. @param {GroupOffset[]} offsets */
function expiryWarning(offsets) {
  const left = offsets.flatMap(({ lag_ms, expires_in_ms: ms }) => (lag_ms && typeof ms === "number" && ms <= lag_ms ? ms : []));
  if (left.length === 0) return null;
  const soonest = duration(left.reduce((a, b) => Math.min(a, b)));
  return notice("warn", `Unread records in ${plural(left.length, "partition")} are close to expiring, the first in ${soonest}.`);
}

/** A dry run names a stream job's topics, or finds that the deletion would be refused. @param {string} group */
async function deleteGroup(group) {
  let topics;
  try {
    ({ topics } = await api.deleteGroup(group, { dry_run: true }));
  } catch (error) {
    return showRefusal(["The group ", name(group), " cannot be deleted"], error);
  }
  const loss = [
    "This deletes the group's bookmarks, so it forgets what it has read.",
    topics.length > 0 && ` It also deletes the topics that hold its stream job's state: ${topics.join(", ")}.`,
  ];
  confirmDeletion("group", group, loss, async () => {
    await api.deleteGroup(group);
    toast("Deleted ", name(group));
    location.hash = href(["groups"]);
  });
}

/** @param {View} view @param {string} groupName */
export function groupPage({ root, signal }, groupName) {
  /** @type {Group} */
  let group;
  let worstLag = 0;
  const alerts = h("div", { class: "slot" });
  const stats = h("dl", { class: "stats" });
  const records = new Chart({ title: "Lag in records", names: ["Unread"], format: compact });
  const age = new Chart({ title: "Lag in time", names: ["Oldest unread"], format: duration, scale: "time" });
  const offsets = offsetTable(() => worstLag, (id) => group.members.find((it) => it.id === id));
  const members = memberTable();
  const seek = button("Seek", () => seekDialog(group, body.refresh), { icon: "seek", kind: "primary" });
  const actions = h("div", { class: "actions", hidden: true },
    button("Delete", () => deleteGroup(groupName), { icon: "trash" }), seek);

  async function update() {
    group = await api.group(groupName, signal);
    const isKnown = group.offsets.every((it) => !it.error);
    const knownLag = sum(group.offsets, (it) => it.lag ?? 0);
    const [lag, lag_ms] = isKnown ? [knownLag, most(group.offsets, (it) => it.lag_ms ?? 0)] : [null, null];
    const away = group.members.filter((it) => it.away).length;
    worstLag = most(group.offsets, (it) => it.lag ?? 0);
    sampleLag([{ name: groupName, lag, lag_ms }]);
    charts.hidden = note.hidden = !isKnown;
    records.update(lagHistory(groupName).records);
    age.update(lagHistory(groupName).age);
    patch(alerts, expiryWarning(group.offsets));
    patch(stats,
      stat("State", stateBadge(group.state)),
      stat("Members", count(group.members.length), away > 0 && `${count(away)} away`),
      stat("Partitions", count(group.offsets.length)),
      stat("Lag", ifKnown(lag, count), !isKnown && `${count(knownLag)} in the partitions in service`),
      stat("Behind by", ifKnown(lag_ms, duration)));
    offsets.update(group.offsets);
    members.update(group.members);
    members.element.hidden = group.members.length === 0;
    actions.hidden = false;
    seek.hidden = group.offsets.length === 0;
  }

  const charts = h("div", { class: "charts" }, records.element, age.element);
  const note = h("p", { class: "footnote" }, "This browser samples the lag while the group or the list of groups is in sight.");
  const body = live(signal, update, alerts, stats, charts, note, offsets.element, members.element);
  root.append(pageHeader(groupName, { parent: "Groups", actions }), body.element);
}
