// Topic settings in words. A setting that is not known here is still shown and can be changed.

import { bytes, duration } from "../../lib/format.js";
import { badge } from "../../ui/parts.js";
/** @import { Topic } from "../../lib/types.js" */

/** @type {Record<string, string | undefined>} In the order in which they are shown. */
export const MEANINGS = {
  "cleanup.policy": "Whether old records expire, are compacted by key, or both",
  "durability": "Whether a record is acknowledged after the fsync, or after the write",
  "retention.ms": "How long a record is kept, if the policy includes delete",
  "retention.bytes": "Each partition's size cap, if the policy includes delete",
  "retention.paused": "Suspends expiry",
  "max.message.bytes": "The largest batch",
  "message.timestamp.type": "LogAppendTime replaces each event time with the append time",
  "segment.bytes": "The size at which a segment is sealed",
  "segment.ms": "The age at which a segment is sealed",
  "delete.retention.ms": "How long a tombstone stays after its first compaction",
  "min.compaction.lag.ms": "How long a new record is safe from compaction",
  "max.compaction.lag.ms": "The longest that a record waits for compaction",
  "min.cleanable.dirty.ratio": "The uncompacted share at which compaction starts",
};

/** @type {Record<string, string[] | undefined>} */
export const CHOICES = {
  "cleanup.policy": ["delete", "compact", "compact,delete"],
  "durability": ["sync", "async"],
  "retention.paused": ["false", "true"],
  "message.timestamp.type": ["CreateTime", "LogAppendTime"],
};

/** @param {string} key @param {string} value As Kafka writes it. */
export function readable(key, value) {
  const format = key.endsWith(".ms") ? duration : key.endsWith(".bytes") ? bytes : undefined;
  if (!format) return value;
  return value === "-1" || Number(value) > Number.MAX_SAFE_INTEGER ? "none" : format(Number(value));
}

/** @param {Topic} topic */
export const policyBadges = ({ settings }) =>
  settings["cleanup.policy"].split(",").map((policy) => badge(policy === "compact" ? "info" : "plain", policy));

/** @param {Topic} topic */
export function retention({ settings }) {
  if (!settings["cleanup.policy"].includes("delete")) return "Last per key";
  if (settings["retention.paused"] === "true") return "Paused";
  const limits = ["retention.ms", "retention.bytes"].map((key) => readable(key, settings[key]));
  return limits.filter((limit) => limit !== "none").join(" or ") || "For ever";
}
