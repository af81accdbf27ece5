// Every datasource, or one with its timeline.

import { list, read } from "../api.js";
import { address, fill, h, link } from "../dom.js";
import { interval, number, payload, time } from "../format.js";
import { badge, card, code, dialog, field, heading, loaded, note, table } from "../parts.js";
import { timeline } from "../timeline.js";

const SEGMENTS_LISTED_MAX = 500;

/** @param {string} id */
function showSegment(id) {
  dialog(id, (signal) => [loaded(signal, () => read("GetSegment", { id }, signal), ({ segment }) => [code(payload(segment?.payload ?? ""))])]);
}

/**
 * @param {string} datasource
 * @param {string} picked
 * @param {AbortSignal} signal
 */
function segments(datasource, picked, signal) {
  const request = { datasource, interval: picked, omit_payloads: true, limit: SEGMENTS_LISTED_MAX };
  const load = () => list("ListSegments", "segments", { ...request, state: "SEGMENT_STATE_ANY" }, signal);
  return card(`Segments in ${interval(picked)}`, loaded(signal, load, (found) => [
    table(found, [
      ["Id", ({ id }) => h("button", { type: "button", class: "link", onclick: () => showSegment(id) }, id)],
      ["State", (it) => badge(it.used ? "used" : "unused")],
      ["Published", (it) => time(it.created_date)],
    ]),
    found.length === SEGMENTS_LISTED_MAX && note(`These are the first ${SEGMENTS_LISTED_MAX}. Zoom in for fewer.`),
  ]));
}

/**
 * @param {string} datasource
 * @param {import("../parts.js").Visit} visit
 */
function one(datasource, { parameters, signal }) {
  const picked = h("div");
  // Without a supervisor that can be read, the timeline has no colours of compaction.
  const progress = read("GetCompactionProgress", { datasource }, signal).catch(() => undefined);
  const drawn = timeline(parameters.get("interval") ?? "", datasource, progress, {
    signal,
    onZoom: (interval) => history.replaceState(null, "", address("datasources", { datasource, interval })),
    onPick: (interval) => fill(picked, segments(datasource, interval, signal)),
  });
  const links = ["Compaction", "Rules", "Tasks", "History"].map((page) => link(page, page.toLowerCase(), { datasource }));
  return [heading(datasource, ...links), card("Segments along time, in UTC", ...drawn), picked];
}

/** @param {AbortSignal} signal */
function all(signal) {
  const load = () => Promise.all([
    list("ListDatasources", "datasources", { count: true }, signal),
    list("ListCompactions", "supervisors", {}, signal),
  ]);
  return [heading("Datasources"), h("div", { class: "card" }, loaded(signal, load, ([datasources, supervisors]) => {
    const states = new Map(supervisors.map((it) => [it.datasource, it.state]));
    const [found, search] = [h("div"), h("input", { type: "search" })];
    const show = () => fill(found, table(datasources.filter((it) => it.name.toLowerCase().includes(search.value.toLowerCase())), [
      ["Datasource", ({ name }) => link(name, "datasources", { datasource: name })],
      ["#Used segments", (it) => number(it.used ?? 0)],
      ["#Unused", (it) => number(it.unused ?? 0)],
      ["Compaction", ({ name }) => link(states.has(name) ? badge(states.get(name) ?? "") : "Set up", "compaction", { datasource: name })],
    ], datasources.length > 0 ? "None has such a name." : "There are no segments yet. Connect Druid, or import its metadata."));
    search.addEventListener("input", show);
    show();
    return [h("div", { class: "fields" }, field("Find", search)), found];
  }))];
}

/** @param {import("../parts.js").Visit} visit */
export default function (visit) {
  const datasource = visit.parameters.get("datasource");
  return datasource ? one(datasource, visit) : all(visit.signal);
}
