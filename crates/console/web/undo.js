// An undo, behind its preview.

import { read, write } from "./api.js";
import { fill, h, link } from "./dom.js";
import { count, number, time } from "./format.js";
import { code, command, confirmation, dialog, disclosure, field, loaded, note, notice, table } from "./parts.js";

/** @param {Api.UndoResponse} response */
function extent({ tables }) {
  const rows = tables.reduce((sum, it) => sum + it.restored + it.reverted + it.removed, 0);
  const recreated = tables.filter((it) => it.recreated).length;
  return recreated > 0 ? `${count(rows, "row")} and ${count(recreated, "table")}` : rows > 0 ? count(rows, "row") : "";
}

/** @param {Api.UndoResponse} preview */
function describe(preview) {
  const { tables, changed_again: changedAgain, killed_count: killed, revived_count: revived } = preview;
  return [
    table(tables, [
      ["Table", (it) => `${it.table}${it.recreated ? " (made again)" : ""}`],
      ["#Restored", (it) => number(it.restored)],
      ["#Reverted", (it) => number(it.reverted)],
      ["#Removed", (it) => number(it.removed)],
      ["#Changed again", (it) => number(it.changed_again)],
      ["#Left alone", (it) => number(it.left_alone)],
    ], "No table is concerned."),
    preview.oldest_revision > 0 && note(`This reaches back to revision ${preview.oldest_revision}, of ${time(preview.oldest_time)} UTC.`),
    changedAgain.length > 0 && disclosure("Rows that have been changed again since", () => code(changedAgain.join("\n"))),
    killed > 0 && notice("warning", `${count(killed, "segment")} were deleted while unused, as by a kill, so their files may be gone.`),
    revived > 0 && note(`${count(revived, "segment")} would be revived. To see that their files are there, run `, command("storage check URL"), " afterwards."),
    ...preview.warnings.map((warning) => notice("warning", `Warning: ${warning}.`)),
  ];
}

/**
 * @param {string} title
 * @param {import("./api.js").Request<"Undo">} scope
 */
export function undo(title, scope) {
  dialog(title, (signal) => {
    const body = h("div");
    const overwrite = h("input", { type: "checkbox", onchange: () => show() });
    const option = field("Also put back rows that have been changed again", overwrite);
    const show = () => {
      const request = { ...scope, overwrite: overwrite.checked };
      fill(body, loaded(signal, () => read("Undo", request, signal), (preview) => {
        const details = h("div", { class: "stack" }, ...describe(preview));
        option.hidden &&= preview.changed_again.length === 0;
        /** @param {{comment: string}} audit */
        const apply = async (audit) => {
          overwrite.disabled = true;
          const done = await write("Undo", { ...request, audit, apply: true, previewed: preview.revision });
          details.hidden = option.hidden = true;
          const commit = link(`revision ${done.revision}`, "history", { revision: done.revision });
          return extent(done) ? notice("good", `Changed ${extent(done)}, at `, commit, ", which can be undone in turn.") : note("Nothing was changed.");
        };
        return [details, extent(preview) ? confirmation(`Change ${extent(preview)}`, apply) : note("There is nothing to change.")];
      }));
    };
    option.hidden = true;
    show();
    return [option, body];
  });
}
