// The nodes of a cluster, as a part of the overview. A broker on its own shows none of this.

import { name } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { badge, muted, notice } from "../ui/parts.js";
import { Table } from "../ui/table.js";
/** @import { Cluster, ClusterNode } from "../lib/types.js" */

/** @returns {Table<ClusterNode>} */
export const nodeTable = () =>
  new Table({
    label: "Nodes",
    columns: [
      { title: "Node", cell: (it) => String(it.id) },
      { title: "State", cell: (it) => (it.state === "up" ? badge("good", "Up") : badge("bad", "Down")) },
      { title: "Address", cell: (it) => name(it.grpc) },
      { title: "Rack", cell: (it) => (it.rack ? name(it.rack) : muted("none")) },
      { title: "Leads", cell: (it) => count(it.leaders), numeric: true },
      { title: "Copies", cell: (it) => count(it.replicas), numeric: true },
    ],
  });

/** The worst that is wrong with the cluster, if anything is. @param {Cluster} cluster */
export function clusterHealth({ cut_off, leaderless, under_replicated }) {
  if (cut_off) return badge("bad", "Cut off");
  if (leaderless) return badge("bad", `${plural(leaderless, "log")} without a leader`);
  return under_replicated ? badge("warn", `${plural(under_replicated, "log")} short of copies`) : null;
}

/** @param {Cluster} cluster */
export const clusterNotice = ({ cut_off, node }) =>
  cut_off
    ? notice("bad", `Node ${node} has lost touch with the majority, so it refuses writes, and this page may be out of date.`)
    : notice("info", `This is node ${node}. Its disk, connections and charts leave out the other nodes.`);
