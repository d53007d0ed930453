// What an admin can ask of a cluster. The broker records the request, and then carries it out by itself.

import { api } from "../../lib/api.js";
import { h, name } from "../../lib/dom.js";
import { plural } from "../../lib/format.js";
import { openDialog, showRefusal } from "../../ui/dialog.js";
import { field, input } from "../../ui/form.js";
import { notice } from "../../ui/parts.js";
import { toast } from "../../ui/toast.js";
import { moveTable } from "./copies.js";
/** @import { Cluster, ClusterNode } from "../../lib/types.js" */

/** @param {ClusterNode} node @param {() => void} onChange */
export function drainNode({ id, leaders }, onChange) {
  openDialog({
    title: `Drain node ${id}?`,
    body: h("p", {},
      `It leads ${plural(leaders, "partition")}, and will hand over to other nodes so that it can be stopped. `,
      "It keeps its copies, except that a partition's only copy moves. It stays drained over restarts, until you resume it."),
    action: "Drain",
    async submit() {
      await api.drainNode(id);
      toast(`Draining node ${id}`);
      onChange();
    },
  });
}

/** Ends a drain, or calls off a removal. @param {ClusterNode} node @param {() => void} onChange */
export async function resumeNode({ id }, onChange) {
  try {
    await api.resumeNode(id);
    toast(`Resumed node ${id}`);
    onChange();
  } catch (error) {
    showRefusal(`Node ${id} was not resumed`, error);
  }
}

/** @param {ClusterNode} node @param {Cluster} cluster @param {() => void} onChange */
export function removeNode({ id, peer, replicas }, { nodes, node: answering }, onChange) {
  const left = nodes.filter((it) => it.id !== id && it.duty !== "leaving").length;
  const typed = input({ required: true, inputmode: "numeric" });
  openDialog({
    title: `Remove node ${id}?`,
    body: [
      h("p", {},
        "The node at ", name(peer ?? ""), ` has copies of ${plural(replicas, "partition")}. Once the other nodes have taken `,
        "those over, it leaves the cluster for good, and stops. Until then, Resume calls the removal off."),
      left === 2 && notice("warn", "That leaves two nodes, which stop writing if either fails."),
      left === 1 && notice("warn", "That leaves one node, with the only copy of everything."),
      id === answering && notice("info", "This node serves the console that you are using. Go on at another node's."),
      field("Type its number to confirm", typed),
    ],
    action: "Remove node",
    danger: true,
    async submit() {
      if (typed.value.trim() !== String(id)) throw new Error("That is not the node's number.");
      await api.removeNode(id);
      toast(`Removing node ${id}`);
      onChange();
    },
  });
}

/** Shows a dry run first. @param {AbortSignal} signal @param {() => void} onChange */
export async function balance(signal, onChange) {
  let plan;
  try {
    plan = await api.balance({ dry_run: true }, signal);
  } catch (error) {
    if (!signal.aborted) showRefusal("The cluster cannot be balanced", error);
    return;
  }
  if (plan.planned === 0) {
    const body = h("p", {}, "The copies and their preferred leaders are spread evenly, so nothing would move.");
    return openDialog({ title: "The cluster is balanced", body, action: "OK", submit: async () => {} });
  }
  const table = moveTable("Planned moves");
  table.update(plan.moves);
  const unlisted = plan.planned - plan.moves.length;
  openDialog({
    title: "Balance the cluster?",
    body: [
      h("p", {},
        `Evening out the copies and leaders should take ${plural(plan.planned, "move")}. `,
        "Partitions stay in service meanwhile. The cluster plans as it goes, so the moves may differ from these."),
      plan.moves.length > 0 && table.element,
      unlisted > 0 && h("p", { class: "muted" }, `The list leaves out ${plural(unlisted, "move")}.`),
    ],
    action: "Start balancing",
    async submit() {
      const { planned } = await api.balance({ dry_run: false });
      toast(`Balancing the cluster, with ${plural(planned, "move")}`);
      onChange();
    },
  });
}
