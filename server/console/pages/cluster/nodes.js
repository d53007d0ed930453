// A card for each rack, which holds a panel for each of its nodes.

import { h, name } from "../../lib/dom.js";
import { bytes, compact, count } from "../../lib/format.js";
import { badge, muted } from "../../ui/parts.js";
/** @import { Child } from "../../lib/dom.js" */
/** @import { RateMeter } from "../../lib/rates.js" */
/** @import { Cluster, ClusterNode } from "../../lib/types.js" */

const collator = new Intl.Collator("en", { numeric: true });

/** A node that is cut off has only old news of the others. @param {ClusterNode} node @param {Cluster} cluster */
function liveness({ id, state }, { cut_off, node: answering }) {
  if (!cut_off) return state === "down" ? badge("bad", "Down") : badge("good", "Up");
  return id === answering ? badge("bad", "Cut off") : badge("plain", state === "down" ? "Was down" : "Was up");
}

/** @param {ClusterNode} node @param {Cluster} cluster */
function badges(node, cluster) {
  const { id, duty, lost, disk, leaders } = node;
  return [
    liveness(node, cluster),
    lost && badge("bad", "Lost"),
    disk !== "ok" && badge("bad", `Disk ${disk}`),
    duty === "draining" && badge("warn", leaders > 0 ? "Draining" : "Drained"),
    duty === "leaving" && badge("warn", "Leaving"),
    id === cluster.controller && badge("info", "Controller"),
  ];
}

/** @param {string} label @param {Child} value Nothing if it is unknown. @param {Child} [detail] */
const fact = (label, value, detail) =>
  h("div", {}, h("dt", {}, label), h("dd", {}, value || muted("–")), detail && h("dd", { class: "muted" }, detail));

/** @param {ClusterNode} node @param {RateMeter} meter */
function figures(node, meter) {
  const { leaders, preferred_leaders: preferred, replicas, stored_bytes, free_bytes } = node;
  const rates = meter.of(node);
  return h("dl", { class: "figures" },
    fact("Leads", count(leaders), leaders !== preferred && `${count(preferred)} preferred`),
    fact("Stored", stored_bytes !== null && bytes(stored_bytes)),
    fact("Records in", rates && `${compact(rates.appended_records)}/s`, rates && `${bytes(rates.appended_bytes)}/s`),
    fact("Copies", count(replicas)),
    fact("Free", free_bytes !== null && bytes(free_bytes)),
    fact("Records out", rates && `${compact(rates.fetched_records)}/s`, rates && `${bytes(rates.fetched_bytes)}/s`));
}

/** @param {ClusterNode} node */
function details({ peer, grpc, kafka, http, version }) {
  const texts = Object.entries({ Peer: peer, gRPC: grpc, Kafka: kafka, HTTP: http, Release: version });
  return h("dl", { class: "details" }, texts.map(([label, text]) => text && fact(label, name(text))));
}

/**
 * @param {Cluster} cluster @param {RateMeter} meter
 * @param {(node: ClusterNode) => Child} actions The buttons under a node.
 */
export function rackCards(cluster, meter, actions) {
  const panel = (/** @type {ClusterNode} */ node) =>
    h("article", { class: "node", "aria-label": `Node ${node.id}` },
      h("div", { class: "actions" }, h("h3", {}, `Node ${node.id}`), badges(node, cluster)),
      figures(node, meter), details(node), actions(node));

  const racks = [...new Set(cluster.nodes.map((node) => node.rack))];
  racks.sort((a, b) => Number(a === null) - Number(b === null) || collator.compare(a ?? "", b ?? ""));
  return racks.map((rack) => {
    const nodes = cluster.nodes.filter((node) => node.rack === rack);
    const up = nodes.filter((node) => node.state !== "down");
    const title = rack === null ? (racks.length > 1 ? "No rack" : "Nodes") : ["Rack ", name(rack)];
    const card = h("section", { class: "card rack" },
      h("div", { class: "card-head" }, h("h2", {}, title),
        !cluster.cut_off && muted(`${count(up.length)} of ${count(nodes.length)} up`)),
      h("div", { class: "nodes" }, nodes.map(panel)));
    card.style.setProperty("--nodes", String(nodes.length));
    return card;
  });
}
