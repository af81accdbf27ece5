// A box for queries. The node refuses any that writes.

import { read } from "../api.js";
import { fill, h } from "../dom.js";
import { count, number } from "../format.js";
import { field, heading, loaded, note, table } from "../parts.js";

const CHARACTERS_SHOWN_MAX = 5000;

/** What was last typed, for when the user comes back to this page. */
let statement = `SELECT datasource, count(*) AS segments
FROM druid_segments
WHERE used
GROUP BY 1 ORDER BY 2 DESC`;

/** @param {Api.Value | undefined} value */
function cell({ text } = {}) {
  return text === undefined ? h("i", {}, "NULL") : h("code", {}, text.slice(0, CHARACTERS_SHOWN_MAX), text.length > CHARACTERS_SHOWN_MAX && "…");
}

/** @param {import("../parts.js").Visit} visit */
export default function ({ signal }) {
  const answer = h("div");
  /** @param {Event} event */
  const run = (event) => {
    event.preventDefault();
    const started = performance.now();
    fill(answer, h("div", { class: "card" }, loaded(signal, () => read("RunQuery", { statement }, signal), ({ columns, rows, is_cut: isCut }) => [
      h("p", { class: "note", role: "status" }, `${isCut ? "The first " : ""}${count(rows.length, "row")}, in ${number(performance.now() - started)} ms.`),
      // The space keeps a column's own name from being taken for a mark.
      rows.length > 0 && table(rows, columns.map((name, index) => [` ${name}`, (row) => cell(row.values[index])])),
    ])));
  };
  /** @type {HTMLTextAreaElement} */
  const text = h("textarea", {
    rows: 7,
    spellcheck: "false",
    oninput: () => (statement = text.value),
    onkeydown: (/** @type {KeyboardEvent} */ event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && run(event),
  }, statement);
  const hint = note("Ctrl-Enter runs it. It can only read. To see a payload, write convert_from(payload, 'UTF8').");
  return [heading("SQL"), h("form", { class: "card", onsubmit: run }, field("Query", text), h("div", { class: "actions" }, h("button", { class: "primary" }, "Run"), hint)), answer];
}
