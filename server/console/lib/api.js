// The only module that talks to the broker. Addresses are relative, so a proxy may add a prefix.

/** @import * as T from "./types.js" */
/** @typedef {Record<string, string | number | boolean | undefined>} Query */

/** A read that takes longer, which no long poll does, counts as an unreachable broker. */
const READ_TIMEOUT_MS = 30_000;

/** Tells of `reachable`, `unreachable` and `unauthenticated`, whichever request found out. */
export const brokerEvents = new EventTarget();

/** @type {Record<string, string>} */
let identity = {};

/**
 * Has the broker refuse later requests unless they are still this user's. Tabs share one cookie, so
 * a login in another tab would otherwise change who this one acts as.
 * @param {T.Session | undefined} session
 */
export function expectUser(session) {
  identity = session ? { "Tidelog-Expected-User": encodeURIComponent(session.user ?? "") } : {};
}

export class ApiError extends Error {
  /** @param {string} code The broker's, or `unreachable`. @param {string} message @param {number} [position] */
  constructor(code, message, position) {
    super(message);
    this.code = code;
    /** The character, from 1, at which a filter is wrong. */
    this.position = position;
  }
}

/** @param {unknown} error */
export const codeOf = (error) => (error instanceof ApiError ? error.code : "");
/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));
/** @param {unknown} error */
export const isAbort = (error) => error instanceof DOMException && error.name === "AbortError";
/** @param {unknown} error */
export const isUnauthenticated = (error) => codeOf(error) === "unauthenticated";

/** @param {string} method */
function unreachable(method) {
  brokerEvents.dispatchEvent(new Event("unreachable"));
  const doubt = method === "GET" ? "" : " It may or may not have acted on the request.";
  return new ApiError("unreachable", `The broker does not answer.${doubt}`);
}

/** @param {string} text */
function parse(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/**
 * @param {string} method
 * @param {string[]} path
 * @param {{ query?: Query, body?: object, signal?: AbortSignal }} [options]
 * @returns {Promise<any>}
 */
async function request(method, path, { query = {}, body, signal } = {}) {
  // Browsers resolve these even when they are escaped, so the request would go somewhere else.
  const dots = path.find((part) => part === "." || part === "..");
  if (dots) throw new ApiError("invalid_argument", `A browser cannot ask for "${dots}". Use the command line.`);

  const search = Object.entries(query)
    .flatMap(([name, value]) => (value === undefined ? [] : `${name}=${encodeURIComponent(value)}`))
    .join("&");
  const signals = [signal ?? [], method === "GET" ? AbortSignal.timeout(READ_TIMEOUT_MS) : []].flat();
  let response, answer;
  try {
    response = await fetch(`v1/${path.map(encodeURIComponent).join("/")}${search && "?"}${search}`, {
      method,
      cache: "no-store",
      signal: AbortSignal.any(signals),
      headers: { ...identity, ...(body && { "Content-Type": "application/json" }) },
      body: body && JSON.stringify(body),
    });
    answer = parse(await response.text());
  } catch {
    signal?.throwIfAborted();
    throw unreachable(method);
  }
  // A proxy answers for a broker that is down, and not in the broker's form.
  if (!answer?.error && response.status >= 502) throw unreachable(method);
  brokerEvents.dispatchEvent(new Event("reachable"));
  if (response.ok && answer) return answer;
  if (response.status === 401) brokerEvents.dispatchEvent(new Event("unauthenticated"));
  const { code = "unexpected", message = `The answer was not understood (HTTP ${response.status}).`, position } =
    answer?.error ?? {};
  throw new ApiError(response.status === 401 ? "unauthenticated" : code, message, position);
}

export const api = {
  /** @type {() => Promise<T.Session>} */
  session: () => request("GET", ["session"]),
  /** @type {(user: string, password: string) => Promise<T.Session>} */
  logIn: (user, password) => request("POST", ["session"], { body: { user, password } }),
  logOut: () => request("DELETE", ["session"]),

  /** @type {(signal: AbortSignal) => Promise<T.Status>} */
  status: (signal) => request("GET", ["status"], { signal }),
  /** @type {(after: number | undefined, signal: AbortSignal) => Promise<{ samples: T.Sample[] }>} */
  history: (after, signal) => request("GET", ["history"], { query: { after }, signal }),

  /** @type {(signal?: AbortSignal) => Promise<T.Cluster>} */
  cluster: (signal) => request("GET", ["cluster"], { signal }),
  /** @type {(id: number) => Promise<unknown>} */
  drainNode: (id) => request("POST", ["cluster", "nodes", String(id), "drain"]),
  /** @type {(id: number) => Promise<unknown>} */
  resumeNode: (id) => request("POST", ["cluster", "nodes", String(id), "resume"]),
  /** @type {(id: number) => Promise<unknown>} */
  removeNode: (id) => request("DELETE", ["cluster", "nodes", String(id)]),
  /** @type {(body: { dry_run: boolean }, signal?: AbortSignal) => Promise<{ planned: number, moves: T.PartitionMove[] }>} */
  balance: (body, signal) => request("POST", ["cluster", "balance"], { body, signal }),

  /** @type {(signal?: AbortSignal) => Promise<{ topics: T.Topic[] }>} */
  topics: (signal) => request("GET", ["topics"], { signal }),
  /** @type {(name: string, signal: AbortSignal) => Promise<T.TopicDescription>} */
  topic: (name, signal) => request("GET", ["topics", name], { signal }),
  /** @type {(body: { name: string, partitions?: number, settings: T.Settings }) => Promise<T.Topic>} */
  createTopic: (body) => request("POST", ["topics"], { body }),
  /** @type {(name: string, body: T.Alteration & { dry_run?: boolean }) => Promise<T.Altered>} */
  alterTopic: (name, body) => request("PATCH", ["topics", name], { body }),
  /** @type {(name: string) => Promise<unknown>} */
  deleteTopic: (name) => request("DELETE", ["topics", name]),

  /** @type {(topic: string, query: Query, signal: AbortSignal) => Promise<T.Page>} */
  records: (topic, query, signal) => request("GET", ["topics", topic, "records"], { query, signal }),
  /** @type {(topic: string, query: Query, signal: AbortSignal) => Promise<T.LogRecord>} */
  latest: (topic, query, signal) => request("GET", ["topics", topic, "latest"], { query, signal }),
  /** @type {(topic: string, record: object) => Promise<{ records: { partition: number, offset: number }[] }>} */
  produce: (topic, record) => request("POST", ["topics", topic, "records"], { body: { records: [record] } }),

  /** @type {(signal: AbortSignal) => Promise<{ groups: T.GroupSummary[] }>} */
  groups: (signal) => request("GET", ["groups"], { query: { lag: true }, signal }),
  /** @type {(name: string, signal: AbortSignal) => Promise<T.Group>} */
  group: (name, signal) => request("GET", ["groups", name], { signal }),
  /** @type {(name: string, body: object) => Promise<{ moves: T.Move[] }>} */
  seek: (name, body) => request("POST", ["groups", name, "seek"], { body }),
  /** @type {(name: string, query?: { dry_run: boolean }) => Promise<{ bookmarks: number, topics: string[] }>} */
  deleteGroup: (name, query) => request("DELETE", ["groups", name], { query }),
};
