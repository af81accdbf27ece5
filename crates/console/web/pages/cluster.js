// What is wrong, and then how the cluster is doing.

import { list, read } from "../api.js";
import { chart } from "../chart.js";
import { fill, h, link, sleep } from "../dom.js";
import { age, bytes, count, duration, number } from "../format.js";
import { badge, card, command, heading, note, notice, table, tiles } from "../parts.js";
import { cluster, onStatus } from "../status.js";

/** @typedef {{tone: "bad" | "warning", text: string, remedy?: string, page?: string}} Problem Its remedy is a command. */

/** A node that is this many revisions behind the furthest is worth a look. */
const LAG_MAX = 10_000;
/** So is a transaction that has held others up for this long. */
const BLOCKING_SECONDS_MAX = 5;
const PROBLEMS_SHOWN_MAX = 8;
const REFRESH_MS = 5000;

/**
 * @param {Api.NodeStatus} node
 * @param {Api.NodeStatus[]} nodes
 */
function lag(node, nodes) {
  return node.role === "unreachable" ? 0 : Math.max(...nodes.map((it) => it.revision)) - node.revision;
}

/**
 * @param {Api.GetClusterStatusResponse} status
 * @returns {Generator<Problem>}
 */
function* problemsOf({ leader, answered_by: asked, nodes, backup, is_disk_full: isFull, awaits_import: awaitsImport }) {
  if (leader === undefined) {
    yield { tone: "bad", text: `Node ${asked} knows of no leader. Nothing can be read or written until a majority of the nodes is back. If those are gone for good, see`, remedy: "cluster rebuild --help" };
  }
  if (isFull) {
    yield { tone: "bad", text: "Writes that add data are refused, as too few voters have room on their disks." };
  }
  for (const node of nodes) {
    if (node.problem) {
      yield { tone: "bad", text: `Node ${node.id}, at ${node.peer_address}: ${node.problem}.` };
    } else if (lag(node, nodes) > LAG_MAX) {
      yield { tone: "warning", text: `Node ${node.id} is more than ${number(LAG_MAX)} revisions behind.` };
    }
  }
  if (awaitsImport) {
    yield { tone: "warning", text: "Druid's tables are closed until an import has finished.", remedy: "import SOURCE" };
  }
  if (backup?.state === "none" || backup?.state === "suspended") {
    yield { tone: "warning", text: "There is no backup.", remedy: "backup start URL" };
  } else if (backup?.state === "failing" || backup?.state === "lagging") {
    yield { tone: backup.state === "failing" ? "bad" : "warning", text: `The backup is ${backup.state}. ${backup.problems.join(" ")}` };
  }
}

/** @param {Api.GetClusterStatusResponse} status */
function figures({ leader, term, nodes, backup, revision }) {
  const up = nodes.filter((node) => node.role !== "unreachable");
  const hasBackup = backup?.lag_seconds !== undefined;
  return tiles([
    ["Leader", leader === undefined ? "None" : `Node ${leader}`, `term ${term}, revision ${number(revision)}`],
    ["Nodes that answer", `${up.length} of ${nodes.length}`, `${count(nodes.filter((node) => node.is_voter).length, "voter")}`],
    ["Longest lag", number(Math.max(0, ...nodes.map((node) => lag(node, nodes)))), "in revisions"],
    ["Least free disk", up.length > 0 ? bytes(Math.min(...up.map((node) => node.free_bytes))) : "–", "on any node"],
    ["Backup age", hasBackup ? duration(backup.lag_seconds ?? 0) : "None", backup?.last_base ? `last base ${age(backup.last_base)}` : backup?.url],
  ]);
}

/** @param {Api.NodeStatus[]} nodes */
function nodeTable(nodes) {
  /** @type {(cell: (node: Api.NodeStatus) => string) => (node: Api.NodeStatus) => string} */
  const ifUp = (cell) => (node) => (node.role === "unreachable" ? "" : cell(node));
  return table(nodes, [
    ["Node", (it) => `${it.id}${it.zone && ` in ${it.zone}`}`],
    ["Role", (it) => badge(it.role)],
    ["Peer address", (it) => it.peer_address],
    ["SQL address", (it) => it.sql_address],
    ["#Revision", ifUp((it) => number(it.revision))],
    ["#Lag", ifUp((it) => number(lag(it, nodes)))],
    ["#Free disk", ifUp((it) => bytes(it.free_bytes))],
    ["Release", (it) => it.version],
  ]);
}

/**
 * Finds what is wrong outside the nodes themselves. A part that cannot be asked has its own page to say so.
 * @param {AbortSignal} signal
 * @returns {Promise<Problem[]>}
 */
async function otherProblems(signal) {
  const local = /** @type {const} */ ({ consistency: "CONSISTENCY_LOCAL" });
  const [open, supervisors, ingestions, scans] = await Promise.all([
    read("ListTransactions", {}, signal).then((it) => it.transactions, () => []),
    list("ListCompactions", "supervisors", local, signal).catch(() => []),
    list("ListIngestions", "ingestions", local, signal).catch(() => []),
    list("ListScans", "scans", local, signal).catch(() => []),
  ]);
  /** @type {(page: string, text: string) => Problem} */
  const warning = (page, text) => ({ tone: "warning", text, page });
  const blocking = open.filter((it) => it.blocks > 0 && it.seconds > BLOCKING_SECONDS_MAX);
  return [
    ...scans.filter((it) => it.findings?.missing_count).map((it) =>
      /** @type {Problem} */ ({ tone: "bad", text: `Used segments had no files in ${it.url}, when it was last checked.`, page: "storage" })),
    ...blocking.map((it) => ({ ...warning("", `A transaction of ${it.user} holds up ${count(it.blocks, "other")}.`), remedy: `transaction end ${it.id}` })),
    ...supervisors.filter((it) => it.problems.length > 0).map((it) => warning("compaction", `Compaction of ${it.datasource}: ${it.problems[0]}.`)),
    ...ingestions.filter((it) => ["failing", "stopped"].includes(it.state)).map((it) => warning("iceberg", `The ingestion into ${it.datasource} is ${it.state}.`)),
    ...scans.filter((it) => it.problem).map((it) => warning("storage", `The scan of ${it.url} fails.`)),
  ];
}

/**
 * Returns what is wrong, the worst first.
 * @param {AbortSignal} signal
 */
function problemList(signal) {
  const element = h("div", { class: "stack", role: "status", "aria-busy": "true" });
  /** @type {Problem[] | undefined} */
  let others;
  let shown = "";
  const show = () => {
    const { status, failure } = cluster;
    /** @type {Problem[]} */
    const found = failure ? [{ tone: "bad", text: `What is shown may be old, as ${failure}.` }] : [];
    found.push(...(status ? problemsOf(status) : []), ...(others ?? []));
    found.sort((a, b) => a.tone.localeCompare(b.tone));
    const isKnown = Boolean(status && others);
    element.ariaBusy = String(!isKnown);
    // A screen reader reads this out whenever it is drawn.
    if (shown !== (shown = JSON.stringify([found, isKnown]))) {
      const notices = found.slice(0, PROBLEMS_SHOWN_MAX).map(({ tone, text, remedy, page }) =>
        notice(tone, text, " ", remedy && command(remedy), page && link("Look", page)));
      const rest = found.length - notices.length;
      fill(element, ...notices, rest > 0 && note(`And ${rest} more.`), isKnown && found.length === 0 && notice("good", "Nothing is wrong."));
    }
  };
  onStatus(signal, show);
  (async () => {
    for (; !signal.aborted; await sleep(REFRESH_MS)) {
      others = await otherProblems(signal);
      show();
    }
  })();
  return element;
}

/** @param {import("../parts.js").Visit} visit */
export default function ({ signal }) {
  const [summary, throughput, latency, nodes] = [h("div"), h("div"), h("div"), h("div")];
  onStatus(signal, () => {
    const { status, samples } = cluster;
    fill(summary, status ? figures(status) : note("Loading…"));
    fill(throughput, chart(samples, "/s", [["commits", "good", (it) => it.commits], ["failed", "bad", (it) => it.failed]]));
    fill(latency, chart(samples, " ms", [["median", "busy", (it) => it.median], ["99th percentile", "warning", (it) => it.p99]]));
    // Drawing the table again would drop an address that is being selected.
    if (getSelection()?.type !== "Range") {
      fill(nodes, status && nodeTable(status.nodes));
    }
  });
  return [
    heading("Cluster"), problemList(signal), summary,
    h("div", { class: "columns" }, card("Commits per second", throughput), card("Commit latency, in ms", latency)),
    card("Nodes", nodes),
  ];
}
