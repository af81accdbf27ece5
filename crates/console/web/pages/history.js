// Who changed what: a search of commits, or one commit with its rows.

import { list } from "../api.js";
import { diff } from "../diff.js";
import { address, h, link } from "../dom.js";
import { number, time } from "../format.js";
import { badge, card, command, disclosure, field, heading, loaded, note, restricted, table, tiles } from "../parts.js";
import { undo } from "../undo.js";

/** @typedef {import("../parts.js").Visit} Visit */

const COMMITS_LISTED = 50;
const ROWS_LISTED = 100;
/** So few rows are shown opened. */
const ROWS_OPENED_MAX = 3;

/** @type {[string, number][]} How far back a search can go, in hours. */
const SPANS = [["all of history", 0], ["the last hour", 1], ["the last day", 24], ["the last week", 168]];

/** @param {Api.Commit} commit */
function changes({ tables }) {
  return h("ul", { class: "plain" }, ...tables.map((it) => h("li", {}, it.table,
    it.definition && badge(it.definition, ["dropped", "replaced"].includes(it.definition) ? "bad" : "quiet"),
    it.inserted > 0 && badge(`${number(it.inserted)} inserted`, "good"),
    it.updated > 0 && badge(`${number(it.updated)} updated`, "busy"),
    it.deleted > 0 && badge(`${number(it.deleted)} deleted`, "bad"))));
}

/** @param {Api.Commit} commit */
function datasourcesOf({ datasources, is_sampled: isSampled }) {
  return [...datasources.slice(0, 3), ...(datasources.length > 3 || isSampled ? ["…"] : [])].join(", ");
}

/** @param {URLSearchParams} parameters */
function searchForm(parameters) {
  /** @type {(label: string, name: string) => HTMLElement} */
  const input = (label, name) => field(label, h("input", { name, value: parameters.get(name) ?? "" }));
  const spans = SPANS.map(([name, hours]) => h("option", { value: hours || "", selected: parameters.get("hours") === String(hours) }, name));
  /** @param {SubmitEvent} event */
  const submit = (event) => {
    event.preventDefault();
    const target = address("history", Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value).trim()])));
    const isSame = location.hash === target;
    location.hash = target;
    if (isSame) {
      dispatchEvent(new Event("hashchange"));
    }
  };
  const form = h("form", { class: "fields", onsubmit: submit },
    field("In", h("select", { name: "hours" }, ...spans)), input("Table", "table"), input("Datasource", "datasource"), input("User", "user"),
    field("Only deletes", h("input", { type: "checkbox", name: "deletes", checked: parameters.has("deletes") })),
    h("button", { class: "primary" }, "Search"));
  return form;
}

/** @param {Visit} visit */
function search({ parameters, signal }) {
  const { hours = "", table: name = "", datasource = "", user = "", until = "" } = Object.fromEntries(parameters);
  const since = Number(hours) > 0 ? new Date(Date.now() - Number(hours) * 3_600_000).toISOString() : "";
  const filter = { since, until, tables: name ? [name] : [], datasource, user, deletes: parameters.has("deletes") };
  const commits = loaded(signal, () => list("ListCommits", "commits", { filter, limit: COMMITS_LISTED }, signal), (found) => [
    table(found, [
      ["Revision", ({ revision }) => link(revision, "history", { revision })],
      ["Time, UTC", (it) => time(it.time)],
      ["Who", (it) => `${it.user}, by ${it.interface}`],
      ["Changes", changes],
      ["Datasources", datasourcesOf],
    ], "No commit in history matches."),
    found.length === COMMITS_LISTED && link("Older", "history", { ...Object.fromEntries(parameters), until: (found.at(-1)?.revision ?? 1) - 1 }),
  ]);
  return [heading("History"), h("div", { class: "card" }, searchForm(parameters), commits)];
}

/**
 * @param {Api.Commit} commit
 * @param {Api.User} user
 */
function describe(commit, user) {
  const { revision, datasources, is_sampled: isSampled } = commit;
  const datasource = datasources.length === 1 && !isSampled ? datasources[0] : undefined;
  const since = datasource === undefined ? "everything since" : `everything in ${datasource} since`;
  return [
    tiles([["Time, UTC", time(commit.time)], ["User", commit.user, `by ${commit.interface}`], ["Datasources", datasourcesOf(commit) || "None"]]),
    card("Tables", changes(commit), h("div", { class: "actions" },
      restricted(user, "admin", "Undo this commit…", () => undo(`Undo revision ${revision}`, { commit: revision })),
      restricted(user, "admin", `Undo ${since}…`, () => undo(`Undo ${since} revision ${revision}`, { since: String(revision), datasource })))),
  ];
}

/**
 * @param {string} revision
 * @param {Visit} visit
 */
function one(revision, { user, signal }) {
  const filter = { since: revision, until: revision };
  const commit = loaded(signal, () => list("ListCommits", "commits", { filter, limit: 1 }, signal), ([found]) =>
    found ? describe(found, user) : [note("History has no such commit.")]);
  const rows = loaded(signal, () => list("ListChanges", "changes", { filter, limit: ROWS_LISTED }, signal), (found) => [
    h("div", {}, ...found.map((it) =>
      disclosure(h("span", {}, badge(it.kind), ` ${it.table} `, h("code", {}, it.key)), () => diff(it), found.length <= ROWS_OPENED_MAX))),
    found.length === ROWS_LISTED && note(`These are the first ${ROWS_LISTED}. For all, run `, command(`history --revision ${revision} --rows`)),
  ]);
  return [heading(`Revision ${revision}`, link("All of history", "history")), commit, card("Rows", rows)];
}

/** @param {Visit} visit */
export default function (visit) {
  const revision = visit.parameters.get("revision");
  return revision ? one(revision, visit) : search(visit);
}
