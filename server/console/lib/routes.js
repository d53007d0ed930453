// Addresses within the console. A name is one escaped segment, so it may hold slashes or anything else.

/** @param {string[]} path @param {Record<string, string>} [query] */
export function href(path, query = {}) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== "")).toString();
  return `#/${path.map(encodeURIComponent).join("/")}${search && "?"}${search}`;
}

/** @param {string} segment */
function decode(segment) {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}

export function currentRoute() {
  const [path, ...search] = location.hash.slice(1).split("?");
  return { path: path.split("/").filter(Boolean).map(decode), query: new URLSearchParams(search.join("?")) };
}

/** Keeps a page's state in its address, without showing the page anew. @param {Record<string, string>} query */
export function remember(query) {
  history.replaceState(null, "", href(currentRoute().path, query));
}

/** @param {string} topic @param {number} partition @param {number} offset */
export const recordHref = (topic, partition, offset) =>
  href(["topics", topic], { from: "offset", at: String(offset), partitions: String(partition) });
