// Topic settings in words. A setting that is not known here is still shown and can be changed.

import { bytes, duration } from "../../lib/format.js";
import { badge } from "../../ui/parts.js";
import { isUnlimited } from "./units.js";
/** @import { Settings, Topic } from "../../lib/types.js" */

/** @type {Record<string, string | undefined>} In the order in which they are shown. */
export const MEANINGS = {
  "cleanup.policy": "Whether old records expire, are compacted by key, or both",
  "durability": "Whether a record is acknowledged after the fsync, or after the write",
  "retention.ms": "How long a record is kept, if the policy includes delete",
  "retention.bytes": "Each partition's size cap, if the policy includes delete",
  "retention.paused": "Suspends expiry",
  "max.message.bytes": "The largest batch",
  "message.timestamp.type": "LogAppendTime replaces each event time with the append time",
  "message.timestamp.after.max.ms": "How far an event time may be ahead of the broker's clock",
  "message.timestamp.before.max.ms": "How far an event time may be behind the broker's clock",
  "compression.type": "The codec that batches are stored in",
  "flush.messages": "How many records may wait for an fsync, if durability is async",
  "flush.ms": "How long a record may wait for an fsync, if durability is async",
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
  "compression.type": ["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"],
};

/** @param {string} key @param {string} value As Kafka writes it. */
export function readable(key, value) {
  if (key === "flush.messages" && isUnlimited(value)) return "none";
  const format = key.endsWith(".ms") ? duration : key.endsWith(".bytes") ? bytes : undefined;
  if (!format) return value || "none";
  return isUnlimited(value) ? "none" : format(Number(value));
}

/** @param {Settings} settings @param {"compact" | "delete"} policy */
export const hasPolicy = (settings, policy) => Boolean(settings["cleanup.policy"]?.includes(policy));

/** The policy under which a TTL is in force. @param {Settings} settings */
export const withDelete = (settings) => (hasPolicy(settings, "compact") ? "compact,delete" : "delete");

/** The broker gives no settings to a user who lacks the right to see them. @param {Settings} settings */
export const areHidden = (settings) => Object.keys(settings).length === 0;

/** Whether a limit is set that the policy leaves without effect. @param {Settings} settings @param {string} key */
export const isIdle = (settings, key) =>
  ["retention.ms", "retention.bytes"].includes(key) && !isUnlimited(settings[key]) && !hasPolicy(settings, "delete");

/** @param {Topic} topic */
export const policyBadges = ({ settings }) =>
  areHidden(settings)
    ? "–"
    : settings["cleanup.policy"].split(",").map((it) => badge(it.includes("compact") ? "info" : "plain", it || "none"));

/** @param {Topic} topic */
export function retention({ settings }) {
  if (areHidden(settings)) return "–";
  if (!hasPolicy(settings, "delete")) return hasPolicy(settings, "compact") ? "Last per key" : "For ever";
  if (settings["retention.paused"] === "true") return "Paused";
  const limits = ["retention.ms", "retention.bytes"].map((key) => readable(key, settings[key]));
  return limits.filter((limit) => limit !== "none").join(" or ") || "For ever";
}
