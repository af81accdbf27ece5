// What the last check of each deep storage found.

import { list } from "../api.js";
import { age, bytes, count, duration, number } from "../format.js";
import { card, code, command, disclosure, heading, loaded, note, notice, tiles } from "../parts.js";

const REFRESH_MS = 10_000;

/**
 * @param {string} title
 * @param {string[]} names
 * @param {number} total
 */
function named(title, names, total) {
  return total > 0 && disclosure(title, () => code([...names, ...(total > names.length ? [`… and ${number(total - names.length)} more`] : [])].join("\n")));
}

/** @param {Api.StorageFindings} found */
function describe(found) {
  return [
    found.missing_count > 0 && notice("bad", `Druid cannot load ${count(found.missing_count, "used segment")} whose files are missing.`),
    found.unreadable_count > 0 && notice("warning", `No file is judged an orphan while the loadSpec of ${count(found.unreadable_count, "segment")} cannot be read.`),
    tiles([
      ["Checked", age(found.checked_at), count(found.segments, "segment")],
      ["Missing", number(found.missing_count), "used segments"],
      ["Orphans", number(found.orphan_count), bytes(found.orphan_bytes)],
    ]),
    named("Segments whose files are missing", found.missing, found.missing_count),
    named("Files that no segment has", found.orphans, found.orphan_count),
  ];
}

/** @param {Api.StorageScan} scan */
function storage({ url, findings, problem, indexed_at: indexed, every_seconds: every }) {
  return card(url,
    problem && notice("warning", `The leader's last scan failed: ${problem}`),
    ...(findings ? describe(findings) : [note("No check of it has been recorded.")]),
    indexed && note(`It was indexed ${age(indexed)}${every ? `, and is every ${duration(every)}` : ""}.`));
}

/** @param {import("../parts.js").Visit} visit */
export default function ({ signal }) {
  return [
    heading("Deep storage"),
    note("A check needs the storage's credentials, so it is run as ", command("storage check URL --record"), ". Its last findings are shown here."),
    loaded(signal, () => list("ListScans", "scans", {}, signal), (scans) =>
      scans.length > 0 ? scans.map(storage) : [note("No check has been recorded yet.")], REFRESH_MS),
  ];
}
