// What is wrong with a cluster, as the overview and the cluster's page both say it.

import { nodesUp } from "../../lib/cluster.js";
import { count, plural } from "../../lib/format.js";
import { badge, notice } from "../../ui/parts.js";
/** @import { Cluster } from "../../lib/types.js" */

/** The worst that is wrong with the cluster, if anything is. @param {Cluster} cluster */
export function clusterHealth(cluster) {
  const { cut_off, leaderless, under_replicated, nodes } = cluster;
  const up = nodesUp(cluster);
  const troubled = up.find((node) => node.disk !== "ok");
  if (cut_off) return badge("bad", "Cut off");
  if (leaderless) return badge("bad", `${plural(leaderless, "log")} without a leader`);
  if (troubled) return badge("bad", `Disk ${troubled.disk} on node ${troubled.id}`);
  if (up.length < nodes.length) return badge("warn", `${plural(nodes.length - up.length, "node")} down`);
  return under_replicated ? badge("warn", `${plural(under_replicated, "log")} under-replicated`) : null;
}

/** @param {Cluster} cluster */
export const cutOffNotice = ({ cut_off, node }) =>
  cut_off &&
  notice("bad", `Node ${node} has lost touch with the majority, so it refuses writes, and this page may be out of date.`);

/** Such as `2 of 3`. A node that is cut off cannot tell. @param {Cluster} cluster */
export const shareUp = (cluster) =>
  cluster.cut_off ? "Unknown" : `${count(nodesUp(cluster).length)} of ${count(cluster.nodes.length)}`;
