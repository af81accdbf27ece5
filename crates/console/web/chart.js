// A chart of the last two minutes.

import { h, svg } from "./dom.js";
import { number } from "./format.js";
import { CHART_SPAN_MS } from "./status.js";

/** @typedef {import("./status.js").Sample} Sample */

const [WIDTH, HEIGHT] = [600, 100];

/** A line is broken where there was no sample for this long. */
const GAP_MS = 3500;

/**
 * Returns the least of 1, 2, 4, 6, 8, 10, 20 and so on that is not below a value.
 * @param {number} value
 */
export function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(1, value)));
  return power * ([1, 2, 4, 6, 8].find((step) => step * power >= value) ?? 10);
}

/**
 * @param {Sample[]} samples
 * @param {string} unit
 * @param {[name: string, tone: import("./parts.js").Tone, pick: (sample: Sample) => number][]} lines NaN is no value.
 */
export function chart(samples, unit, lines) {
  const top = roundUp(Math.max(...lines.flatMap(([, , pick]) => samples.map((sample) => pick(sample) || 0)), 0));
  const paths = lines.map(([, tone, pick]) => {
    const known = samples.filter((sample) => !Number.isNaN(pick(sample)));
    const steps = known.map((sample, index) => {
      const point = `${WIDTH * (1 - (Date.now() - sample.time) / CHART_SPAN_MS)} ${HEIGHT * (1 - pick(sample) / top)}`;
      return sample.time - (known[index - 1]?.time ?? 0) > GAP_MS ? `M${point}h0` : `L${point}`;
    });
    return svg("path", { class: `line ${tone}`, d: steps.join("") });
  });
  const last = samples.at(-1);
  const keys = lines.map(([name, tone, pick]) =>
    h("li", { class: tone }, `${name} `, h("b", {}, last && !Number.isNaN(pick(last)) ? `${number(pick(last))}${unit}` : "–")));
  const grid = svg("path", { class: "grid", d: [0, HEIGHT / 2, HEIGHT].map((y) => `M0 ${y}H${WIDTH}`).join("") });
  return h("figure", { class: "chart" },
    h("ul", { class: "legend" }, ...keys),
    h("div", { class: "scale" }, h("span", {}, number(top)), h("span", {}, 0)),
    svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": "true" }, grid, ...paths.toReversed()),
    h("div", { class: "axis" }, h("span", {}, "2 min ago"), h("span", {}, "now")));
}
