// A datasource's segments along time. The node counts them in buckets, so a million draw as fast as ten.

import { read } from "./api.js";
import { roundUp } from "./chart.js";
import { fill, h, svg } from "./dom.js";
import { count, edges, interval, number, time } from "./format.js";
import { failure, note } from "./parts.js";

/** @typedef {[start: number, end: number]} Span In milliseconds since 1970. */
/** @typedef {Api.GetCompactionProgressResponse | undefined} Progress */

const BUCKETS = 200;
const HEIGHT = 100;
const TIER_COLOURS = 5;
const SPAN_MS_MIN = 60_000;
/** @type {Span} */
const CALENDAR = [Date.parse("0001-01-01T00:00Z"), Date.parse("9999-12-31T00:00Z")];

/** What a bucket can be, each with its tone. One that is several of these takes the last. */
const STATES = new Map([
  ["used", "plain"], ["not due", "plain"], ["compacted", "good"], ["waiting", "warning"], ["skipped", "skipped"],
  ["running", "busy"], ["parked", "bad"], ["failing", "bad"],
]);

/**
 * @param {Span} first
 * @param {Span} second
 */
function overlap(first, second) {
  return first[0] < second[1] && second[0] < first[1];
}

/** @param {Span} span */
function text(span) {
  return span.map((edge) => new Date(edge).toISOString()).join("/");
}

/**
 * Returns where each bucket stands in compaction, and why.
 * @param {Span[]} spans
 * @param {Progress} progress
 */
function statesOf(spans, progress) {
  const rank = [...STATES.keys()];
  const tiers = progress?.tiers.map((tier) => edges(tier.interval)) ?? [];
  const backlog = (progress?.backlog ?? []).map((item) => ({ ...item, span: edges(item.interval) }));
  backlog.sort((a, b) => rank.indexOf(b.state) - rank.indexOf(a.state));
  return spans.map((span) => {
    const settled = progress?.state !== "planned" ? "used" : tiers.some((tier) => overlap(tier, span)) ? "compacted" : "not due";
    return backlog.find((item) => overlap(item.span, span)) ?? { state: settled, reason: "" };
  });
}

/**
 * @param {Api.Tier[]} tiers
 * @param {Span} whole
 */
function tierBands(tiers, whole) {
  return tiers.flatMap((tier, index) => {
    const [left = 0, right = 0] = edges(tier.interval).map((edge) => Math.min(1, Math.max(0, (edge - whole[0]) / (whole[1] - whole[0]))));
    const band = h("div", { class: `tier tier-${index % TIER_COLOURS}`, title: tier.rules.join(", ") }, tier.granularity ?? "as it is");
    Object.assign(band.style, { left: `${100 * left}%`, width: `${100 * (right - left)}%` });
    return right > left ? [band] : [];
  });
}

class Timeline {
  plot = h("div", { class: "plot", tabindex: 0, role: "application", "aria-label": "Timeline. Arrow keys move, plus and minus zoom, and Enter lists segments." });
  marker = h("div", { class: "marker", hidden: true });
  legend = h("ul", { class: "legend" });
  scale = h("div", { class: "scale" });
  axis = h("div", { class: "axis" });
  readout = h("div", { class: "readout", "aria-live": "polite" });
  element = h("figure", { class: "chart timeline", "aria-busy": "true" }, this.legend, this.scale, this.plot, this.axis, this.readout);

  /** @type {(Api.TimelineBucket & {span: Span, state: string, reason: string})[]} */
  buckets = [];
  /** @type {Span} What is shown, or on its way. */
  span = [0, 1];
  cursor = -1;
  /** @type {number | undefined} The bucket at which the pointer went down. */
  anchor;
  loading = new AbortController();

  /**
   * @param {string} datasource
   * @param {Promise<Progress>} progress
   * @param {{onZoom: (interval: string) => void, onPick: (interval: string) => void, signal: AbortSignal}} options
   */
  constructor(datasource, progress, options) {
    this.datasource = datasource;
    this.progress = progress;
    this.options = options;
    const { plot } = this;
    plot.addEventListener("keydown", (event) => this.press(event));
    plot.addEventListener("pointermove", (event) => this.point(this.bucketAt(event)));
    plot.addEventListener("pointerdown", (event) => {
      plot.setPointerCapture(event.pointerId);
      this.anchor = this.bucketAt(event);
    });
    plot.addEventListener("pointerup", (event) => this.release(this.bucketAt(event)));
    plot.addEventListener("wheel", (event) => {
      if (event.ctrlKey || document.activeElement === plot) {
        event.preventDefault();
        this.zoom(2 ** Math.max(-1, Math.min(1, event.deltaY / 200)));
      }
    }, { passive: false });
  }

  /** @param {string} asked An interval, or nothing for all. */
  async load(asked) {
    this.loading.abort();
    this.loading = new AbortController();
    const signal = AbortSignal.any([this.loading.signal, this.options.signal]);
    this.element.ariaBusy = "true";
    try {
      const counted = await read("GetTimeline", { datasource: this.datasource, interval: asked, buckets: BUCKETS }, signal);
      const progress = await this.progress;
      signal.throwIfAborted();
      this.draw(counted, progress);
      this.options.onZoom(asked);
    } catch (error) {
      fill(this.readout, !signal.aborted && failure(error));
    }
    this.element.ariaBusy = String(signal.aborted);
  }

  /**
   * @param {Api.GetTimelineResponse} counted
   * @param {Progress} progress
   */
  draw({ buckets, used, unused }, progress) {
    const spans = buckets.map((bucket) => edges(bucket.interval));
    const states = statesOf(spans, progress);
    const earlier = this.buckets[this.cursor]?.span;
    this.buckets = buckets.map((bucket, index) => ({ state: "", reason: "", ...states[index], ...bucket, span: edges(bucket.interval) }));
    const [start, end] = (this.span = [spans[0]?.[0] ?? 0, spans.at(-1)?.[1] ?? 1]);
    const top = roundUp(Math.max(0, ...buckets.map((bucket) => bucket.used + bucket.unused)));
    /** A bucket that has any segment must be seen, however many others have. @param {number} segments */
    const height = (segments) => segments && Math.max(1.5, (HEIGHT * segments) / top);
    const bars = this.buckets.flatMap((bucket, index) => {
      const [across, low, high] = [{ x: index + 0.06, width: 0.88 }, height(bucket.used), height(bucket.unused)];
      return [
        svg("rect", { ...across, class: STATES.get(bucket.state), y: HEIGHT - low, height: low }),
        svg("rect", { ...across, class: "unused", y: HEIGHT - low - high, height: high }),
      ];
    });
    const picture = svg("svg", { viewBox: `0 0 ${buckets.length} ${HEIGHT}`, preserveAspectRatio: "none" }, ...bars);
    fill(this.plot, ...tierBands(progress?.tiers ?? [], this.span), picture, this.marker);
    const shown = [...STATES].filter(([state]) => this.buckets.some((bucket) => bucket.used > 0 && bucket.state === state));
    fill(this.legend, ...shown.map(([state, tone]) => h("li", { class: tone }, state)), unused > 0 && h("li", { class: "unused" }, "unused"));
    fill(this.scale, h("span", {}, number(top)), h("span", {}, 0));
    const ticks = [0, 1, 2, 3].map((quarter) => spans[Math.round((quarter * spans.length) / 4)]?.[0] ?? start);
    fill(this.axis, ...[...new Set([...ticks, end])].map((edge) => h("span", {}, time(new Date(edge).toISOString()))));
    this.point(spans.findIndex((span) => earlier && overlap(span, earlier)));
    fill(this.readout, h("b", {}, interval(text(this.span))), `: ${count(used, "used segment")}, and ${number(unused)} unused.`);
  }

  /** @param {PointerEvent} event */
  bucketAt(event) {
    const { left, width } = this.plot.getBoundingClientRect();
    return Math.max(0, Math.min(this.buckets.length - 1, Math.floor(((event.clientX - left) / width) * this.buckets.length)));
  }

  /** @param {number} cursor */
  point(cursor) {
    const [bucket, anchor, share] = [this.buckets[cursor], this.anchor ?? cursor, 100 / this.buckets.length];
    [this.cursor, this.marker.hidden] = [cursor, !bucket];
    Object.assign(this.marker.style, { left: `${share * Math.min(cursor, anchor)}%`, width: `${share * (Math.abs(cursor - anchor) + 1)}%` });
    if (bucket) {
      const standing = bucket.used > 0 && bucket.state !== "used" && ` It is ${bucket.state}${bucket.reason && ": "}${bucket.reason}.`;
      fill(this.readout, h("b", {}, interval(bucket.interval)), `: ${count(bucket.used, "used segment")}, and ${number(bucket.unused)} unused.`, standing);
    }
  }

  /** A click picks a bucket, and a drag zooms. @param {number} cursor */
  release(cursor) {
    const [first, last] = [Math.min, Math.max].map((pick) => this.buckets[pick(cursor, this.anchor ?? cursor)]);
    this.anchor = undefined;
    if (first && first === last) {
      this.options.onPick(first.interval);
    } else if (first && last) {
      this.moveTo([first.span[0], last.span[1]]);
    }
  }

  /** @param {Span} span */
  moveTo([start, end]) {
    const first = Math.min(Math.max(CALENDAR[0], start), CALENDAR[1] - SPAN_MS_MIN);
    this.span = [first, Math.min(CALENDAR[1], Math.max(end, first + SPAN_MS_MIN))];
    this.load(text(this.span));
  }

  /** Makes the span so many times as long, around the cursor. @param {number} factor */
  zoom(factor) {
    const [[start, end], [low, high]] = [this.span, this.buckets[this.cursor]?.span ?? this.span];
    const centre = (low + high) / 2;
    this.moveTo([centre - (centre - start) * factor, centre + (end - centre) * factor]);
  }

  /** @param {number} direction */
  pan(direction) {
    const [start, end] = this.span;
    this.moveTo([start + (direction * (end - start)) / 2, end + (direction * (end - start)) / 2]);
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    const last = this.buckets.length - 1;
    /** @param {number} direction */
    const step = (direction) =>
      event.shiftKey ? this.pan(direction) : this.point(this.cursor < 0 ? last : Math.max(0, Math.min(last, this.cursor + direction)));
    /** @type {Record<string, () => void>} */
    const actions = {
      ArrowLeft: () => step(-1),
      ArrowRight: () => step(1),
      Home: () => this.point(0),
      End: () => this.point(last),
      Enter: () => this.release(this.cursor),
      "+": () => this.zoom(1 / 2),
      "=": () => this.zoom(1 / 2),
      "-": () => this.zoom(2),
      0: () => this.load(""),
    };
    if (event.key in actions && !event.ctrlKey && !event.metaKey && !event.altKey) {
      event.preventDefault();
      actions[event.key]?.();
    }
  }
}

/**
 * Returns a timeline with its controls.
 * @param {string} asked The interval to start with, or nothing for all.
 * @param {ConstructorParameters<typeof Timeline>} parameters
 */
export function timeline(asked, ...parameters) {
  const it = new Timeline(...parameters);
  /** @type {[string, () => void][]} */
  const controls = [
    ["Earlier", () => it.pan(-1)], ["Later", () => it.pan(1)], ["Zoom in", () => it.zoom(1 / 2)], ["Zoom out", () => it.zoom(2)], ["All", () => it.load("")],
  ];
  it.load(asked);
  const buttons = controls.map(([name, onclick]) => h("button", { type: "button", onclick }, name));
  return [it.element, h("div", { class: "actions" }, ...buttons, note("Drag to zoom, and click for segments. With the chart in focus: ← → + − 0 Enter, and Shift to pan."))];
}
