// Edits a compaction spec, and shows what it would do as it is typed.

import { stream, write } from "./api.js";
import { fill, h, link, sleep } from "./dom.js";
import { bytes, count, encoded, interval, number } from "./format.js";
import { badge, card, confirmation, dialog, failure, field, note, notice, restricted, table } from "./parts.js";

const TYPING_PAUSE_MS = 300;

/** @type {Map<string, string>} What has been typed over each spec and not submitted, for when the user comes back. */
const drafts = new Map();

/** @typedef {{spec: string, outline: Api.PlanOutline, jobs: Api.PlannedJob[]}} Plan */

/**
 * A spec to start from, which throws nothing away.
 * @param {string} dataSource
 */
export function starter(dataSource) {
  /** @type {(olderThan: string, id: string) => object} */
  const rule = (olderThan, id) => ({ id, olderThan, segmentGranularity: id.toUpperCase(), partitionsSpec: { type: "dynamic" } });
  const ruleProvider = { type: "inline", partitioningRules: [rule("P1D", "hour"), rule("P30D", "day"), rule("P1Y", "month")] };
  const defaults = { engine: "native", defaultSegmentGranularity: "HOUR", defaultPartitionsSpec: { type: "dynamic" } };
  return JSON.stringify({ type: "reindexCascade", dataSource, ...defaults, ruleProvider }, null, 2);
}

/**
 * @param {Api.Tier[]} tiers
 * @param {boolean} hasJobs Whether their jobs are known yet.
 */
export function tierTable(tiers, hasJobs = true) {
  return table(tiers, [
    ["Tier", (it) => interval(it.interval)],
    ["Granularity", (it) => it.granularity ?? "as it is"],
    ["Rules", (it) => it.rules.join(", ")],
    ["#Jobs", (it) => (hasJobs ? number(it.jobs) : "…")],
    ["#Size", (it) => (hasJobs ? bytes(it.bytes) : "…")],
  ], "There are no tiers.");
}

/** @param {Plan} plan */
function cautions({ outline, jobs }) {
  const destructive = jobs.filter((job) => job.destroys.length > 0);
  const kinds = [...new Set(destructive.flatMap((job) => job.destroys))].join("; ");
  return [
    ...outline.warnings.map((warning) => notice("warning", `Warning: ${warning}.`)),
    destructive.length > 0 && notice("warning", `${count(destructive.length, "job")} would destroy detail for good: ${kinds}.`),
  ];
}

/** @param {Plan} plan */
function describe(plan) {
  const { outline, jobs } = plan;
  return [
    ...cautions(plan),
    tierTable(outline.tiers),
    outline.skipped.length > 0 && table(outline.skipped, [["Skipped", (it) => interval(it.interval)], ["Why", (it) => it.reason]]),
    h("h3", {}, count(jobs.length, "job")),
    table(jobs, [
      ["Interval", (it) => interval(it.interval)],
      ["#Segments", (it) => number(it.segment_count)],
      ["#Size", (it) => bytes(it.bytes)],
      ["Why", (it) => h("span", {}, it.reason, ...it.destroys.map((loss) => badge(loss, "bad")))],
    ], "All that is due is compacted already."),
  ];
}

/**
 * @param {string} spec
 * @param {Api.PlanDetail} detail
 * @param {AbortSignal} signal
 * @returns {Promise<Plan>}
 */
async function planOf(spec, detail, signal) {
  const pages = await stream("PlanCompaction", { spec: encoded(spec), detail }, signal);
  return { spec, outline: /** @type {Api.PlanOutline} */ (pages[0]?.outline), jobs: pages.flatMap((page) => page.jobs) };
}

/** @param {Plan} plan */
function submit(plan) {
  const { datasource } = plan.outline;
  dialog(`Submit the spec of ${datasource}`, () => [
    note(`It takes the place of any earlier spec of ${datasource}, and gives it ${count(plan.jobs.length, "job")}.`),
    ...cautions(plan),
    confirmation("Submit", async (audit) => {
      await write("SubmitCompaction", { spec: encoded(plan.spec), audit });
      return notice("good", "It is stored. ", link("See its progress.", "compaction", { datasource }));
    }),
  ]);
}

/**
 * @param {string} spec
 * @param {import("./parts.js").Visit} visit
 */
export function editor(spec, { user, signal }) {
  const text = h("textarea", { rows: 32, spellcheck: "false", wrap: "off" }, drafts.get(spec) ?? spec);
  const revert = h("button", { type: "button", hidden: text.value === spec }, "Discard changes");
  const [preview, actions] = [h("div", { class: "stack" }), h("div", { class: "actions" })];
  let isPlanning = false;
  // One plan at a time, since the node cannot drop one that it has begun. Only what has been previewed can be submitted.
  const refresh = async () => {
    fill(actions);
    if (isPlanning) {
      return;
    }
    isPlanning = true;
    preview.ariaBusy = "true";
    for (let planned; planned !== text.value && !signal.aborted; await sleep(planned === text.value ? 0 : TYPING_PAUSE_MS)) {
      planned = text.value;
      try {
        const { outline } = await planOf(planned, "PLAN_DETAIL_TIERS", signal);
        fill(preview, tierTable(outline.tiers, false), note("Planning jobs…"));
        if (planned === text.value) {
          const plan = await planOf(planned, "PLAN_DETAIL_JOBS", signal);
          fill(preview, ...describe(plan));
          fill(actions, planned === text.value && restricted(user, "read-write", "Submit…", () => submit(plan)));
        }
      } catch (error) {
        fill(preview, failure(error));
      }
    }
    isPlanning = false;
    preview.ariaBusy = "false";
  };
  let typing = 0;
  const edited = () => {
    drafts.set(spec, text.value);
    revert.hidden = text.value === spec;
    fill(actions);
    clearTimeout(typing);
    typing = setTimeout(refresh, TYPING_PAUSE_MS);
  };
  text.addEventListener("input", edited);
  revert.addEventListener("click", () => {
    text.value = spec;
    edited();
  });
  refresh();
  return h("div", { class: "columns editor" }, h("div", { class: "card" }, field("Spec", text), h("div", { class: "actions" }, actions, revert)), card("Preview", preview));
}
