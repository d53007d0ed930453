import assert from "node:assert/strict";

import { numbered } from "./broker.js";
import { eventually, scenario } from "./harness.js";

const MARKUP = "<b>west</b>";

const panel = (page, id) => page.getByRole("article", { name: `Node ${id}`, exact: true });
const badges = async (page, id) =>
  (await panel(page, id).locator(".badge").allTextContents()).filter((it) => it !== "Controller");
/** The value under a label, in a node's panel or among a page's totals. */
const figure = (scope, label) => scope.locator(`dt:text-is("${label}") + dd`).textContent();
const rows = (page, table) =>
  page.locator(`table[aria-label="${table}"] tbody tr`).evaluateAll((all) =>
    all.map((row) => [...row.cells].map((cell) => cell.textContent)));
const partitionsOf = async (broker, topic) => (await broker.call("GET", `topics/${topic}`)).partitions;
const untilWhole = (broker) => broker.run("cluster", "status", "--wait", "1m");

scenario("a cluster shows its racks, drains a node, and tells what a killed node has taken with it", async (tools) => {
  const { broker, cluster, page, visit, press, see } = tools;
  const [, second, third] = cluster.nodes;
  await untilWhole(broker);
  await broker.createTopic("orders", 3, numbered(30));
  await visit("");
  await page.getByRole("link", { name: "Cluster", exact: true }).click();
  await see("Healthy");
  assert.deepEqual(await page.locator(".rack h2").allTextContents(), [`Rack ${MARKUP}`, "Rack east"]);
  assert.equal(await page.locator(".rack", { hasText: MARKUP }).locator("h3").textContent(), `Node ${third.id}`);
  const { controller } = await broker.call("GET", "cluster");
  await panel(page, controller).getByText("Controller").waitFor();
  assert.equal(await figure(panel(page, third.id), "Copies"), "3");
  assert.equal(`http://${await figure(panel(page, third.id), "HTTP")}/`, third.url);
  await eventually(async () => {
    await third.produce("orders", numbered(3));
    return /^[\d.]*[1-9]/.test(await figure(panel(page, third.id), "Records in"));
  }, true);

  await press(`Drain node ${second.id}`);
  await press("Drain");
  await eventually(() => badges(page, second.id), ["Up", "Drained"]);
  assert.equal(await figure(panel(page, second.id), "Leads"), "0");
  await press(`Drain node ${third.id}`);
  await press("Drain");
  await page.getByRole("dialog").getByText(`cannot drain node ${third.id}: the cluster needs 2 other nodes`).waitFor();
  await press("Cancel");
  await press(`Resume node ${second.id}`);
  await eventually(() => badges(page, second.id), ["Up"]);

  await broker.call("POST", "topics", { name: "single", partitions: 3, replicas: 1 });
  const lost = (await partitionsOf(broker, "single")).find((it) => it.leader === third.id);
  await third.kill();
  await eventually(() => badges(page, third.id), ["Down"]);
  const placements = (await partitionsOf(broker, "orders")).map(({ replicas }) =>
    [replicas.join(", "), replicas.filter((id) => id !== third.id).join(", ")]);
  // The node that was resumed may get its partition back at any moment, so the leaders are left out.
  await eventually(async () => (await rows(page, "Unhealthy partitions")).map((row) => row.toSpliced(3, 1)), [
    ["single", String(lost.partition), "Leaderless", String(third.id), "none"],
    ...placements.map((it, partition) => ["orders", String(partition), "Under-replicated", ...it]),
  ]);
  assert.deepEqual([await figure(page, "Nodes up"), await figure(page, "Leaderless")], ["2 of 3", "1"]);
  assert.equal(await figure(panel(page, third.id), "Records in"), "–");
  await press("Balance");
  await see(`cannot balance the cluster while node ${third.id} is down`);
  await press("OK");

  await page.getByRole("link", { name: "orders" }).first().click();
  await see("3 partitions under-replicated");
  const shown = await rows(page, "Partitions");
  assert.deepEqual(shown.map((row) => [row[1], row[3], row[4]]), placements.map((it) => ["Under-replicated", ...it]));
  for (const [, , leader, , inSync] of shown) assert.ok(inSync.split(", ").includes(leader));
  await visit("");
  await see("1 log without a leader");
  assert.equal(await figure(page, "Nodes up"), "2 of 3");

  await second.kill();
  await visit("cluster");
  await see("has lost touch with the majority");
  assert.deepEqual([await badges(page, broker.id), await badges(page, third.id)], [["Cut off"], ["Was down"]]);
  assert.equal(await figure(page, "Nodes up"), "Unknown");
}, { racks: ["east", "east", MARKUP] });

scenario("an admin balances a cluster after a dry run, and removes a node, while a user only looks on", async (tools) => {
  const { broker, cluster, page, visit, press, field, see } = tools;
  const other = cluster.nodes[1];
  await untilWhole(broker);
  // Each node gets two topics, and only one node keeps them. Many batches make a move outlast the test.
  const names = ["a", "b", "c", "d", "e", "f"];
  for (const name of names) await broker.call("POST", "topics", { name, partitions: 1, replicas: 1 });
  for (const name of names) {
    const [{ leader }] = await partitionsOf(broker, name);
    if (leader !== other.id) await broker.call("DELETE", `topics/${name}`);
    else for (let batch = 0; batch < 4; batch++) await broker.produce(name, [{ value: "x".repeat(200_000) }]);
  }
  await broker.createAdmin("root", "root's own password");
  await broker.call("POST", "users", { name: "ada", password: "ada's own password" });
  const logIn = async (user) => {
    await field("User").fill(user);
    await field("Password").fill(`${user}'s own password`);
    await press("Log in");
  };

  await visit("cluster");
  await logIn("root");
  await press("Balance");
  await see("should take 1 move.");
  const [planned] = await rows(page, "Planned moves");
  const [topic, , from, to, change] = planned;
  assert.deepEqual([from, change], [String(other.id), `Node ${other.id} → ${to}`]);
  assert.equal((await broker.call("GET", "cluster")).moving, 0);
  await press("Start balancing");
  await eventually(() => rows(page, "Moves"), [planned]);
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 390);
  await page.getByRole("link", { name: topic, exact: true }).click();
  await eventually(async () => (await rows(page, "Partitions"))[0][1], "Moving");

  await visit("cluster");
  await press(`Remove node ${other.id}`);
  await see("That leaves two nodes");
  await field("Type its number to confirm").fill(String(broker.id));
  await press("Remove node");
  await see("That is not the node's number");
  await field("Type its number to confirm").fill(String(other.id));
  await press("Remove node");
  await eventually(() => badges(page, other.id), ["Up", "Leaving"]);

  await press("Log out");
  await logIn("ada");
  await see("of the topics that you may see");
  assert.deepEqual(await badges(page, other.id), ["Up", "Leaving"]);
  assert.deepEqual(await rows(page, "Moves"), []);
  assert.equal(await page.locator("main").getByRole("button").count(), 0);
}, { racks: ["east", "north", "west"], settings: ["cluster.move_rate=1KiB"], viewport: { width: 390, height: 800 } });

scenario("a broker on its own shows nothing of clusters", async ({ broker, page, visit, see }) => {
  await broker.createTopic("plain");
  await visit("cluster");
  await see("This broker is on its own");
  assert.deepEqual(await page.getByRole("navigation").getByRole("link").allTextContents(), ["Overview", "Topics", "Groups"]);
  for (const [route, sign] of [["", "Healthy"], ["topics", "plain"], ["topics/plain/partitions", "In service"]]) {
    await visit(route);
    await see(sign);
    assert.doesNotMatch(await page.locator("main").innerText(), /node|cop(y|ies)|leader/i);
  }
});

scenario("no rate is given across a node's restart, absence or return", async ({ page, visit }) => {
  await visit("");
  // Each step is a second later, and has a topic's total and how many of three nodes are up.
  const ratesOf = (steps) => page.evaluate(async (steps) => {
    const { RateMeter } = await import("./console/lib/rates.js");
    const meter = new RateMeter();
    return steps.map(([total, up], second) => {
      performance.now = () => 1000 * second;
      const traffic = { appended_records: total, appended_bytes: 0, fetched_records: 0, fetched_bytes: 0 };
      const topic = { id: "topic", traffic };
      meter.sample([topic], { nodes: [1, 2, 3].map((id) => ({ id, state: id <= up ? "up" : "down" })) });
      return meter.of(topic)?.appended_records ?? null;
    });
  }, steps);

  const restart = [[9000, 3], [9010, 3], [20, 3], [30, 3], [40, 3]];
  assert.deepEqual(await ratesOf(restart), [null, 10, null, null, 10]);
  const oneAnswerMissed = [[9000, 3], [10, 3], [9020, 3], [9030, 3]];
  assert.deepEqual(await ratesOf(oneAnswerMissed), [null, null, null, 10]);
  const returnSeenBeforeItsShare = [[10, 2], [20, 2], [30, 3], [9040, 3], [9050, 3]];
  assert.deepEqual(await ratesOf(returnSeenBeforeItsShare), [null, 10, null, null, 10]);
});
