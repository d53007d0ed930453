// A real broker on free ports, with a data folder of its own.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { promisify } from "node:util";

const { TIDELOG_BINARY, PATH } = process.env;

export class Broker {
  #folder = mkdtempSync(join(tmpdir(), "tidelog-console-"));
  #process;
  #headers = {};
  #grpc;
  #nodeFlags;

  /** With `nodeFlags`, it is a node of a cluster. */
  constructor(nodeFlags = []) {
    this.#nodeFlags = nodeFlags;
  }

  async start(...settings) {
    const flags = ["log.format=json", "data.warn_free=128MiB", ...settings].flatMap((it) => ["--set", it]);
    const listeners = ["--grpc", "127.0.0.1:0", "--kafka", "off", "--http", "127.0.0.1:0"];
    this.#process = spawn(TIDELOG_BINARY, ["serve", "--data-dir", this.#folder, ...listeners, ...flags, ...this.#nodeFlags], {
      env: this.#nodeFlags.length > 0 ? { PATH, TIDELOG_CLUSTER_SECRET: "a secret for these tests" } : { PATH },
      stdio: ["ignore", "ignore", "pipe"],
    });
    const log = [];
    const { grpc, http } = await new Promise((resolve, reject) => {
      this.#process.on("error", reject).on("close", () => reject(new Error(`the broker stopped:\n${log.join("\n")}`)));
      createInterface(this.#process.stderr).on("line", (line) => {
        log.push(line);
        const event = line.startsWith("{") ? JSON.parse(line) : {};
        if (event.grpc && event.http) resolve(event);
      });
    });
    this.url = `http://${http}/`;
    this.#grpc = grpc;
    return this;
  }

  async kill() {
    if (this.#process.kill("SIGKILL")) await once(this.#process, "close");
  }

  async stop() {
    await this.kill();
    rmSync(this.#folder, { recursive: true, force: true });
  }

  /** Runs a `tidelog` command against it, and gives its output. `child` is the process. */
  run(...args) {
    return promisify(execFile)(TIDELOG_BINARY, args, { env: { PATH, TIDELOG_BROKER: this.#grpc }, timeout: 120_000 });
  }

  /** Takes a partition out of service, by flipping a bit of `text` on disk. The broker gets another address. */
  async damage(topic, partition, text) {
    this.#process.kill("SIGTERM");
    await once(this.#process, "close");
    const { stdout } = await this.run("log", "inspect", topic, "-p", String(partition), "--data-dir", this.#folder, "--json");
    const [{ folder, segments }] = JSON.parse(stdout);
    const path = join(this.#folder, "logs", folder, segments[0].file);
    const bytes = readFileSync(path);
    bytes[bytes.indexOf(text)] ^= 1;
    writeFileSync(path, bytes);
    await this.start();
    await assert.rejects(this.call("GET", `topics/${topic}/records?partition=${partition}`), /corrupt/);
  }

  /** Calls the HTTP API, and throws if that fails. */
  async call(method, path, body) {
    const headers = { ...this.#headers, "Content-Type": "application/json" };
    const response = await fetch(`${this.url}v1/${path}`, { method, headers, body: body && JSON.stringify(body) });
    const answer = await response.json();
    if (!response.ok) throw new Error(`${method} ${path}: ${answer.error.code}: ${answer.error.message}`);
    return answer;
  }

  async createTopic(name, partitions = 1, records = [], settings = {}) {
    await this.call("POST", "topics", { name, partitions, settings });
    if (records.length > 0) await this.produce(name, records);
  }

  produce(topic, records) {
    return this.call("POST", `topics/${topic}/records`, { records });
  }

  commit(group, bookmarks) {
    return this.call("POST", `groups/${encodeURIComponent(group)}/bookmarks`, { bookmarks });
  }

  /** From now on a login is needed, and calls are made as this user. */
  async createAdmin(name, password) {
    await this.call("POST", "users", { name, password, admin: true });
    this.#headers = { Authorization: `Basic ${btoa(`${name}:${password}`)}` };
  }
}

/** Records whose values are `record 0`, `record 1` and so on. */
export const numbered = (count, more = () => ({})) =>
  Array.from({ length: count }, (_, index) => ({ value: `record ${index}`, ...more(index) }));
