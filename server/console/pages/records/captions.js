// What the record browser says about its list: how much it holds, why it is empty, and what it lacks.

import { count, plural } from "../../lib/format.js";
import { formatPartitions } from "../../lib/partitions.js";
import { emptyState, notice } from "../../ui/parts.js";
/** @import { Partition } from "../../lib/types.js" */

/**
 * @typedef {object} Listing
 * @property {number} listed
 * @property {number} dropped How many were read before those that are listed.
 * @property {boolean} isCut Whether older records were left out because the list is full.
 * @property {boolean} hasMore Whether the user can ask for more.
 * @property {boolean} isNewestFirst
 * @property {boolean} isFiltered
 * @property {boolean} isFromMiddle Whether reading began at an offset or a time.
 * @property {boolean} isLookUp
 * @property {boolean} isFollowing
 * @property {boolean} isSearching
 * @property {boolean} hasOutage Whether a chosen partition is out of service.
 */

/** @param {Listing} listing */
export function caption({ listed, dropped, isCut, hasMore, isNewestFirst, isFiltered, isLookUp }) {
  if (isLookUp) return "The key's latest record, whatever the filter and partitions";
  const total = plural(listed + dropped, isFiltered ? "matching record" : "record");
  if (isCut) return `The list is cut at the newest ${total}`;
  const found = `${total}${hasMore ? " so far" : ""}, ${isNewestFirst ? "newest" : "oldest"} first`;
  return dropped ? `${found}. The list is cut to the last ${count(listed)}` : found;
}

/** @param {Listing} listing */
export function emptyList({ hasMore, isFiltered, isFromMiddle, isLookUp, isFollowing, isSearching, hasOutage }) {
  if (isLookUp) return emptyState("search", "That key has no value", "It was deleted, expired or never written.");
  if (isFollowing) {
    return emptyState("overview", `Waiting for ${isFiltered ? "matches" : "records"}`, "They appear here as they arrive.");
  }
  if (isSearching) return emptyState("search", "Searching…", "Matches appear here as they are found.");
  if (isFiltered && hasMore) return emptyState("search", "No match so far", "There is more to search.");
  if (hasOutage) return emptyState("warning", "Nothing to show", "The partitions that are out of service could not be read.");
  if (isFromMiddle) return emptyState("search", `No ${isFiltered ? "match" : "records"} from there on`, "Try an earlier place.");
  if (isFiltered) return emptyState("search", "Nothing matches", "The filter picks no record in these partitions.");
  return emptyState("topics", "No records", "Produce one, or start the live tail and wait for some.");
}

/** @param {number[]} partitions Those that are out of service, in order. */
export function outageNotice(partitions) {
  if (partitions.length === 0) return null;
  const which = `partition${partitions.length === 1 ? "" : "s"} ${formatPartitions(partitions)}`;
  return notice("warn", `The records of ${which} are missing from this list until the outage is over.`);
}

/** @param {string[]} paths Those of the filter that no record has had. */
export const missingPathNotice = (paths) =>
  paths.length > 0 && notice("warn", `No record that was searched has ${paths.join(" or ")}. Check the spelling.`);

/**
 * Why a partition gave no record at an offset, or nothing if it has not reached that offset.
 * @param {Partition} partition @param {number} offset @param {boolean} hasLater Whether later records are listed.
 */
export function goneNotice({ partition, start_offset, stable_offset, end_offset }, offset, hasLater) {
  if (offset >= end_offset) return null;
  const record = `The record at offset ${count(offset)} of partition ${partition}`;
  if (offset >= stable_offset) return notice("warn", `${record} is held back by an open transaction.`);
  const why = offset < start_offset
    ? "it has expired or was trimmed"
    : "it was compacted away, or the offset is a transaction's marker or aborted record";
  return notice("warn", `${record} is gone: ${why}.`, hasLater && " These are the records after it.");
}
