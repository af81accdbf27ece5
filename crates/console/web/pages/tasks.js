// Druid's tasks, or one with its status, locks and spec.

import { list, read } from "../api.js";
import { link } from "../dom.js";
import { decoded, duration, json, payload, time } from "../format.js";
import { badge, card, code, heading, loaded, note, table } from "../parts.js";

const FINISHED_LISTED = 100;
const REFRESH_MS = 5000;

/**
 * @param {Api.Task} task
 * @returns {{status?: unknown, duration?: unknown, errorMsg?: unknown}}
 */
function statusOf(task) {
  return Object(json(decoded(task.status)));
}

/** @param {Api.Task[]} tasks */
function taskTable(tasks) {
  return [table(tasks, [
    ["Task", ({ id }) => link(id, "tasks", { id })],
    ["Datasource", ({ datasource }) => link(datasource, "datasources", { datasource })],
    ["Type", (it) => it.type],
    ["Status", (it) => badge(String(statusOf(it).status ?? "unknown"))],
    ["Stored, UTC", (it) => time(it.created_date)],
    ["#Took", (it) => Number(statusOf(it).duration) > 0 && duration(Number(statusOf(it).duration) / 1000)],
  ])];
}

/**
 * @param {string} id
 * @param {AbortSignal} signal
 */
function one(id, signal) {
  const load = () => Promise.all([read("GetTask", { id }, signal), list("ListTaskLocks", "locks", { task_id: id }, signal)]);
  return [heading(id, link("All tasks", "tasks")), loaded(signal, load, ([{ task }, locks]) => [
    card("Status", code(payload(task?.status ?? ""))),
    card("Locks", ...locks.map((lock) => code(payload(lock.payload))), locks.length === 0 && note("It holds none.")),
    card("Spec", code(payload(task?.payload ?? ""))),
  ])];
}

/** @param {import("../parts.js").Visit} visit */
export default function ({ parameters, signal }) {
  const { id, datasource = "" } = Object.fromEntries(parameters);
  if (id) {
    return one(id, signal);
  }
  /** @param {{finished: boolean, limit?: number}} which */
  const tasks = (which) =>
    loaded(signal, () => list("ListTasks", "tasks", { ...which, datasource, omit_payloads: true }, signal), taskTable, REFRESH_MS);
  return [
    heading(datasource ? `Tasks of ${datasource}` : "Tasks"),
    card("Active", tasks({ finished: false })),
    card(`The last ${FINISHED_LISTED} finished`, tasks({ finished: true, limit: FINISHED_LISTED })),
  ];
}
