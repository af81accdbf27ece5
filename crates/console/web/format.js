// Numbers, times and payloads as people read them. Times are in UTC, as Druid's are.

/** The times that `Date` can hold. Druid's eternity reaches further. */
const FURTHEST_MS = 8.64e15;

/** @param {number} value */
export function number(value) {
  return value.toLocaleString("en-US", { maximumFractionDigits: value < 10 ? 1 : 0 });
}

/**
 * @param {number} value
 * @param {string} noun
 */
export function count(value, noun) {
  return `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** @param {number} value */
export function bytes(value) {
  const power = Math.min(6, Math.floor(Math.log10(Math.max(1, value)) / 3));
  return `${number(value / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB", "PB", "EB"][power]}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  /** @type {[number, string][]} */
  const units = [[86_400, "d"], [3600, "h"], [60, "min"]];
  const [size, unit] = units.find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${number(seconds / size)} ${unit}`;
}

/** @param {string} time */
export function age(time) {
  return `${duration(Math.max(0, Math.round((Date.now() - Date.parse(time)) / 1000)))} ago`;
}

/**
 * Leaves out of an ISO time the parts that are zero.
 * @param {string} text
 */
export function time(text) {
  return text.replace(/(\.\d+)?Z$/, "").replace("T", " ").replace(/ 00:00:00$|:00$/, "");
}

/**
 * Reads `START/END` as milliseconds since 1970.
 * @param {string} interval
 * @returns {[number, number]}
 */
export function edges(interval) {
  const [start = NaN, end = NaN] = interval.split("/").map(Date.parse);
  return [Number.isNaN(start) ? -FURTHEST_MS : start, Number.isNaN(end) ? FURTHEST_MS : end];
}

/** @param {string} text */
export function interval(text) {
  const [start, end] = edges(text).map((edge) => (Math.abs(edge) === FURTHEST_MS ? "" : time(new Date(edge).toISOString())));
  return start && end ? `${start} to ${end}` : start ? `from ${start}` : end ? `before ${end}` : "all time";
}

/**
 * Returns the text of a `bytes` field.
 * @param {string} base64
 */
export function decoded(base64) {
  return new TextDecoder().decode(Uint8Array.fromBase64(base64));
}

/** @param {string} text */
export function encoded(text) {
  return new TextEncoder().encode(text).toBase64();
}

/**
 * Parses JSON, and keeps as it was written each number that would come out differently. Returns undefined for other text.
 * @param {string} text
 * @returns {unknown}
 */
export function json(text) {
  /** @type {(key: string, value: unknown, context?: {source: string}) => unknown} */
  const exact = (_, value, context) =>
    context && typeof value === "number" && String(value) !== context.source ? JSON.rawJSON(context.source) : value;
  try {
    return JSON.parse(text, exact);
  } catch {
    return undefined;
  }
}

/**
 * Returns the text of a `bytes` field, indented if it is JSON.
 * @param {string} base64
 */
export function payload(base64) {
  const text = decoded(base64);
  return JSON.stringify(json(text), null, 2) ?? text;
}
