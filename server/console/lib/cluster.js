// Finds out whether the broker is a node of a cluster. A broker on its own is asked only once.

import { api } from "./api.js";
/** @import { Cluster } from "./types.js" */

let isAlone = false;

/** Null for a broker on its own. @param {AbortSignal} [signal] @returns {Promise<Cluster | null>} */
export async function findCluster(signal) {
  if (isAlone) return null;
  const cluster = await api.cluster(signal);
  isAlone = cluster.nodes[0].peer === null;
  return isAlone ? null : cluster;
}

/** @param {Cluster} cluster */
export const nodesUp = ({ nodes }) => nodes.filter((node) => node.state !== "down");
