// Every supervisor, one with its progress, or the editor of its spec.

import { list, read, write } from "../api.js";
import { h, link } from "../dom.js";
import { editor, starter, tierTable } from "../editor.js";
import { bytes, interval, number, payload, time } from "../format.js";
import { badge, card, confirmation, dialog, heading, loaded, note, notice, restricted, table, tiles } from "../parts.js";

/** @typedef {import("../parts.js").Visit} Visit */

const REFRESH_MS = 3000;

/**
 * @param {string} datasource
 * @param {boolean} suspended
 */
function suspend(datasource, suspended) {
  const action = suspended ? "Suspend" : "Resume";
  dialog(`${action} the compaction of ${datasource}`, () => [
    note(suspended ? "Jobs that are running are stopped too." : "It is planned again, and failing jobs are tried at once."),
    confirmation(action, async (audit) => {
      await write("SuspendCompaction", { datasource, suspended, audit });
      return notice("good", "That is done.");
    }),
  ]);
}

/**
 * @param {Api.CompactionSupervisor} supervisor
 * @param {Api.GetCompactionProgressResponse} progress
 * @param {Api.User} user
 */
function describe({ datasource, state, problems, submitted }, { tiers, backlog, obstacle }, user) {
  const [skipped, jobs] = [backlog.filter((it) => it.state === "skipped"), backlog.filter((it) => it.state !== "skipped")];
  /** @type {(figure: "jobs" | "segments" | "bytes", ...states: string[]) => number} */
  const total = (figure, ...states) => jobs.filter((it) => states.length === 0 || states.includes(it.state)).reduce((sum, it) => sum + it[figure], 0);
  const isSuspended = state === "suspended";
  return [
    ...problems.map((problem) => notice("warning", problem)),
    tiles([
      ["Supervisor", state, `submitted ${time(submitted)}`],
      ["Running", number(total("jobs", "running")), "jobs"],
      ["Waiting", number(total("jobs", "waiting")), "jobs"],
      ["Failing", number(total("jobs", "failing", "parked")), "jobs"],
      ["Left to compact", bytes(total("bytes")), `in ${number(total("segments"))} segments`],
    ]),
    h("div", { class: "actions" }, restricted(user, "read-write", isSuspended ? "Resume…" : "Suspend…", () => suspend(datasource, !isSuspended))),
    card("Tiers", tierTable(tiers)),
    card("Skipped", table(skipped, [["Interval", (it) => interval(it.interval)], ["Why", (it) => it.reason]], "Nothing is skipped.")),
    card("Jobs", total("jobs", "waiting") > 0 && note(`If a job waits, that is because ${obstacle}.`), table(jobs, [
      ["Interval", (it) => link(interval(it.interval), "datasources", { datasource, interval: it.interval })],
      ["State", (it) => badge(it.state)],
      ["#Jobs", (it) => number(it.jobs)],
      ["#Size", (it) => bytes(it.bytes)],
      ["Why", (it) => it.reason],
    ], state === "planned" ? "All that is due is compacted, or skipped." : "There are none.")),
  ];
}

/**
 * @param {string} datasource
 * @param {Visit} visit
 */
function one(datasource, { user, signal }) {
  const load = async () => {
    const [supervisor] = await list("ListCompactions", "supervisors", { datasource }, signal);
    return { supervisor, progress: supervisor && (await read("GetCompactionProgress", { datasource }, signal)) };
  };
  const edit = () => ({ datasource, view: "spec" });
  return [
    heading(`Compaction of ${datasource}`, link("Edit the spec", "compaction", edit()), link("Timeline", "datasources", { datasource })),
    loaded(signal, load, ({ supervisor, progress }) =>
      supervisor && progress ? describe(supervisor, progress, user) : [note("It has no supervisor in Dolmen. ", link("Write a spec.", "compaction", edit()))], REFRESH_MS),
  ];
}

/**
 * @param {string} datasource
 * @param {Visit} visit
 */
function spec(datasource, visit) {
  const load = () => list("ListCompactions", "supervisors", { datasource }, visit.signal);
  return [
    heading(`The spec of ${datasource}`, link("Progress", "compaction", { datasource })),
    loaded(visit.signal, load, ([stored]) => [editor(stored ? payload(stored.spec) : starter(datasource), visit)]),
  ];
}

/** @param {Visit} visit */
export default function (visit) {
  const { parameters, signal } = visit;
  const datasource = parameters.get("datasource");
  if (datasource) {
    return parameters.get("view") === "spec" ? spec(datasource, visit) : one(datasource, visit);
  }
  const supervisors = loaded(signal, () => list("ListCompactions", "supervisors", {}, signal), (found) => [
    table(found, [
      ["Datasource", ({ datasource }) => link(datasource, "compaction", { datasource })],
      ["State", (it) => badge(it.state)],
      ["Submitted", (it) => time(it.submitted)],
      ["In the way", (it) => it.problems.join("; ")],
    ], "No datasource has a supervisor yet."),
  ], REFRESH_MS);
  return [heading("Compaction", link("Set up a datasource", "datasources")), card("Supervisors", supervisors)];
}
