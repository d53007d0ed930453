// The whole cluster, as the node that answers knows it: its nodes by rack, its unhealthy partitions, and its moves.

import { findCluster } from "../../lib/cluster.js";
import { h, patch } from "../../lib/dom.js";
import { count, plural } from "../../lib/format.js";
import { RateMeter } from "../../lib/rates.js";
import { live } from "../../ui/live.js";
import { badge, button, emptyState, notice, pageHeader, stat } from "../../ui/parts.js";
import { balance, drainNode, removeNode, resumeNode } from "./actions.js";
import { moveTable, unhealthyTable } from "./copies.js";
import { clusterHealth, cutOffNotice, shareUp } from "./health.js";
import { rackCards } from "./nodes.js";
/** @import { Cluster, ClusterNode, View } from "../../lib/types.js" */

/** @param {Cluster} cluster */
function totals(cluster) {
  const { nodes, node, controller, leaderless, under_replicated, moving, balancing } = cluster;
  const racks = new Set(nodes.flatMap((it) => it.rack ?? [])).size;
  return [
    stat("Nodes up", shareUp(cluster), racks > 0 && `In ${plural(racks, "rack")}`),
    stat("Controller", controller === null ? "None" : `Node ${controller}`, `You are on node ${node}`),
    stat("Leaderless", count(leaderless)),
    stat("Under-replicated", count(under_replicated)),
    stat("Moving", count(moving), balancing && "Balancing"),
  ];
}

/** @param {Cluster} cluster */
function warnings(cluster) {
  const releases = new Set(cluster.nodes.map((it) => it.version).filter(Boolean));
  return [
    cutOffNotice(cluster),
    cluster.nodes.length === 2 && notice("warn", "Two nodes stop writing if either fails. Add a third to survive that."),
    releases.size > 1 && notice("info", "The nodes run different releases."),
  ];
}

/** Says why the lists are shorter than the counts, if they are. @param {Cluster} cluster */
function unlisted({ unhealthy, leaderless, under_replicated, moves, moving }) {
  const isShort = unhealthy.length < Math.max(leaderless, under_replicated) || moves.length < moving;
  return isShort && h("p", { class: "muted" },
    "The counts include the broker's own logs. Each list has up to 1,000 partitions, of the topics that you may see.");
}

/** @param {View} view */
export function clusterPage({ root, signal, session }) {
  /** @type {Cluster} */
  let cluster;
  let isPlanning = false;
  const meter = new RateMeter();
  const state = h("span");
  const alerts = h("div", { class: "slot" });
  const stats = h("dl", { class: "stats" });
  const racks = h("div", { class: "racks" });
  const unhealthy = unhealthyTable();
  const moves = moveTable("Moves");
  const footnote = h("div", { class: "slot" });
  const content = h("div", { class: "stack" }, alerts, stats, racks, unhealthy.element, moves.element, footnote);
  const refresh = () => body.refresh();

  const balanceButton = button("Balance", async () => {
    if (isPlanning) return;
    isPlanning = true;
    await balance(signal, refresh).finally(() => (isPlanning = false));
  }, { icon: "balance" });
  balanceButton.hidden = true;

  /** A button outlives an update, so it looks its node up when it is pressed. @param {ClusterNode} node */
  function nodeActions({ id, duty }) {
    /** @param {string} verb @param {(node: ClusterNode) => unknown} act */
    const action = (verb, act) =>
      h("button", {
        type: "button", class: "button small", "aria-label": `${verb} node ${id}`,
        onclick: () => cluster.nodes.filter((it) => it.id === id).forEach(act),
      }, verb);
    return session.admin && h("div", { class: "actions" },
      duty === "full" ? action("Drain", (it) => drainNode(it, refresh)) : action("Resume", (it) => resumeNode(it, refresh)),
      duty !== "leaving" && action("Remove", (it) => removeNode(it, cluster, refresh)));
  }

  async function update() {
    const found = await findCluster(signal);
    if (!found) {
      const text = "It keeps one copy of each partition. Start it with --peer and --seeds to make it a node of a cluster.";
      return patch(content, emptyState("cluster", "This broker is on its own", text));
    }
    cluster = found;
    meter.sample(cluster.nodes);
    patch(state, clusterHealth(cluster) ?? badge("good", "Healthy"));
    patch(alerts, warnings(cluster));
    patch(stats, totals(cluster));
    patch(racks, rackCards(cluster, meter, nodeActions));
    unhealthy.update(cluster.unhealthy);
    unhealthy.element.hidden = cluster.unhealthy.length === 0;
    moves.update(cluster.moves);
    moves.element.hidden = cluster.moves.length === 0;
    patch(footnote, unlisted(cluster));
    balanceButton.hidden = !session.admin;
  }

  const body = live(signal, update, content);
  root.append(pageHeader("Cluster", { actions: [state, balanceButton] }), body.element);
}
