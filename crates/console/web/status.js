// Asks for the cluster's status every second, whichever page is open, and keeps what the charts show.

import { attempt, learnNodes, leave } from "./api.js";
import { sleep } from "./dom.js";

const PAUSE_MS = 1000;
/** A node that takes longer is most likely frozen. */
const TIMEOUT_MS = 4000;
export const CHART_SPAN_MS = 120_000;

/** @typedef {{time: number, commits: number, failed: number, median: number, p99: number}} Sample Rates are per second, and times in ms. */

export const cluster = {
  /** @type {Api.GetClusterStatusResponse | undefined} The last that was received. */
  status: undefined,
  /** Why the last attempt failed, if it did. */
  failure: "",
  /** @type {Sample[]} */
  samples: [],
  /** Gets a `change` after each attempt. */
  events: new EventTarget(),
};

/** @type {Map<number, [Api.NodeCommits, Api.NodeCommits]>} Each node's last two counts. */
const counts = new Map();

/**
 * Estimates the time within which a share of commits ended.
 * @param {number} share
 * @param {number[]} bounds
 * @param {number[]} within
 */
function quantile(share, bounds, within) {
  const rank = share * (within.at(-1) ?? 0);
  const bucket = within.findIndex((commits) => commits >= rank);
  const [low, high, before, after] = [bounds[bucket - 1] ?? 0, bounds[bucket] ?? 0, within[bucket - 1] ?? 0, within[bucket] ?? 0];
  return 1000 * (low + ((high - low) * (rank - before)) / (after - before));
}

/**
 * @param {Api.NodeStatus[]} nodes
 * @returns {Sample | undefined}
 */
function sample(nodes) {
  const pairs = nodes.flatMap(({ id, commits }) => {
    const [earlier, last] = counts.get(id) ?? [];
    if (!commits?.counted_ms) {
      return [];
    }
    const hasRestarted = !last || commits.succeeded < last.succeeded;
    const before = hasRestarted ? commits : commits.counted_ms > last.counted_ms ? last : (earlier ?? last);
    counts.set(id, [before, commits]);
    return before.counted_ms < commits.counted_ms ? [{ before, commits }] : [];
  });
  /** @param {(commits: Api.NodeCommits) => number} pick */
  const rate = (pick) =>
    pairs.reduce((sum, { before, commits }) => sum + (1000 * (pick(commits) - pick(before))) / (commits.counted_ms - before.counted_ms), 0);
  const bounds = pairs[0]?.commits.bounds;
  const within = bounds?.map((_, bucket) => rate((it) => it.within[bucket] ?? 0)) ?? [];
  return bounds && {
    time: Date.now(),
    commits: rate((it) => it.succeeded),
    failed: rate((it) => it.failed),
    median: quantile(0.5, bounds, within),
    p99: quantile(0.99, bounds, within),
  };
}

/** @param {AbortSignal} signal */
export async function follow(signal) {
  while (!signal.aborted) {
    try {
      // A local read also works without a majority, when it is needed most.
      const [status] = await attempt("GetClusterStatus", { consistency: "CONSISTENCY_LOCAL" }, AbortSignal.timeout(TIMEOUT_MS));
      const nodes = status?.nodes ?? [];
      const [next, recent] = [sample(nodes), cluster.samples.filter(({ time }) => time > Date.now() - CHART_SPAN_MS)];
      Object.assign(cluster, { status, failure: "", samples: next ? [...recent, next] : recent });
      learnNodes(nodes.map((node) => node.http_url));
      // Another node may be with the majority.
      if (status?.leader === undefined) {
        leave();
      }
    } catch (error) {
      cluster.failure = /** @type {Error} */ (error).message;
      leave();
    }
    cluster.events.dispatchEvent(new Event("change"));
    await sleep(PAUSE_MS);
  }
}

/**
 * Calls a function now, and after each attempt.
 * @param {AbortSignal} signal
 * @param {() => void} show
 */
export function onStatus(signal, show) {
  cluster.events.addEventListener("change", show, { signal });
  show();
}
