// A real cluster on loopback, whose nodes are brokers.

import { once } from "node:events";
import { createServer } from "node:net";

import { Broker } from "./broker.js";

/** No listener with port 0 is on this host, so none can take a port between its choice and its use. */
const PEER_HOST = "127.0.0.2";

async function freeAddresses(count) {
  const servers = Array.from({ length: count }, () => createServer().listen(0, PEER_HOST));
  await Promise.all(servers.map((server) => once(server, "listening")));
  const addresses = servers.map((server) => `${PEER_HOST}:${server.address().port}`);
  await Promise.all(servers.map((server) => once(server.close(), "close")));
  return addresses;
}

export class Cluster {
  /** @type {Broker[]} Each has the `id` that the cluster gave it. */
  nodes = [];

  /** Starts a node in each of `racks`, all at once, since none is ready before there is a majority. */
  async start(racks, settings) {
    const peers = await freeAddresses(racks.length);
    this.nodes = racks.map((rack, index) => new Broker(["--peer", peers[index], "--seeds", peers.join(), "--rack", rack]));
    await Promise.all(this.nodes.map((node) => node.start(...settings)));
    for (const node of this.nodes) node.id = (await node.call("GET", "cluster")).node;
  }

  stop() {
    return Promise.all(this.nodes.map((node) => node.stop()));
  }
}
