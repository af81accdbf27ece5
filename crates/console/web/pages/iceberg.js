// The catalog's tables, and the ingestions from Iceberg.

import { fetchText, list } from "../api.js";
import { h, link } from "../dom.js";
import { json, number, time } from "../format.js";
import { badge, card, code, dialog, disclosure, heading, loaded, table } from "../parts.js";

/** @typedef {{"snapshot-id": unknown, "timestamp-ms": number, summary?: Record<string, string>}} Snapshot */

const REFRESH_MS = 5000;

/**
 * Loads a table or a view as any client of the REST catalog does.
 * @param {Api.IcebergTable} entry
 * @param {AbortSignal} signal
 * @returns {Promise<{snapshots?: Snapshot[]}>}
 */
async function metadataOf({ namespace, kind, name }, signal) {
  const path = `iceberg/v1/namespaces/${encodeURIComponent(namespace.join("\x1f"))}/${kind}s/${encodeURIComponent(name)}`;
  const { metadata, error } = Object(json(await fetchText(path, { signal })));
  if (!metadata) {
    throw new Error(error?.message ?? "the catalog does not answer");
  }
  return metadata;
}

/** @param {Api.IcebergTable} entry */
function show(entry) {
  dialog([...entry.namespace, entry.name].join("."), (signal) => [loaded(signal, () => metadataOf(entry, signal), (metadata) => [
    table((metadata.snapshots ?? []).toSorted((a, b) => b["timestamp-ms"] - a["timestamp-ms"]), [
      ["Snapshot", (it) => JSON.stringify(it["snapshot-id"])],
      ["Time, UTC", (it) => time(new Date(it["timestamp-ms"]).toISOString())],
      ["Operation", (it) => it.summary?.operation],
      ["#Files", (it) => it.summary?.["total-data-files"]],
      ["#Rows", (it) => it.summary?.["total-records"]],
    ], "It has no snapshots."),
    disclosure("All of its metadata", () => code(JSON.stringify(metadata, null, 2))),
  ])]);
}

/** @param {import("../parts.js").Visit} visit */
export default function ({ signal }) {
  const ingestions = loaded(signal, () => list("ListIngestions", "ingestions", {}, signal), (found) => [
    table(found, [
      ["Table", (it) => it.table],
      ["Into", ({ datasource }) => link(datasource, "datasources", { datasource })],
      ["State", (it) => badge(it.state)],
      ["#Files queued", (it) => number(it.files_queued)],
      ["#Ingested", (it) => number(it.files_ingested)],
      ["Note", (it) => it.note],
    ], "No table is being ingested."),
  ], REFRESH_MS);
  const tables = loaded(signal, () => list("ListIcebergTables", "tables", {}, signal), (found) => [
    table(found, [
      ["Namespace", (it) => it.namespace.join(".")],
      ["Name", (it) => h("button", { type: "button", class: "link", onclick: () => show(it) }, it.name)],
      ["Kind", (it) => it.kind],
      ["Metadata", (it) => h("code", {}, it.metadata_location)],
    ], "The catalog is empty."),
  ]);
  return [heading("Iceberg"), card("Ingestions", ingestions), card("Tables and views", tables)];
}
