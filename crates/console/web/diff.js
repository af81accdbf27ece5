// Shows how a row has changed. A payload that is JSON is compared field by field.

import { h } from "./dom.js";
import { decoded, json } from "./format.js";
import { note, table } from "./parts.js";

const CHARACTERS_SHOWN_MAX = 2000;

/**
 * Yields the path and the text of each value that has no parts.
 * @param {string} path
 * @param {unknown} value
 * @returns {Generator<[string, string]>}
 */
function* leaves(path, value) {
  const parts = typeof value === "object" && value !== null && !JSON.isRawJSON(value) ? Object.entries(value) : [];
  if (parts.length === 0) {
    yield [path, JSON.stringify(value)];
  }
  for (const [name, part] of parts) {
    yield* leaves(/^[\w-]+$/.test(name) && !Array.isArray(value) ? `${path}.${name}` : `${path}[${Array.isArray(value) ? name : JSON.stringify(name)}]`, part);
  }
}

/** @param {Api.Row | undefined} row */
function fieldsOf(row) {
  const fields = Object.entries(row?.values ?? {}).sort(([a], [b]) => a.localeCompare(b)).flatMap(([column, value]) => {
    const text = value.bytes === undefined ? String(value.text ?? value.integer ?? value.boolean ?? "NULL") : decoded(value.bytes);
    const parsed = value.bytes === undefined ? undefined : json(text);
    return parsed === undefined ? [/** @type {[string, string]} */ ([column, text])] : [...leaves(column, parsed)];
  });
  return new Map(fields);
}

/** @param {Api.Change} change */
export function diff({ before, after }) {
  if (!before && !after) {
    return note("This table's rows hold secrets, and are not shown.");
  }
  const [old, changed] = [fieldsOf(before), fieldsOf(after)];
  const paths = [...new Set([...old.keys(), ...changed.keys()])].filter((path) => old.get(path) !== changed.get(path));
  /**
   * @param {"del" | "ins"} tag
   * @param {string | undefined} text
   */
  const side = (tag, text) => text !== undefined && h(tag, {}, text.slice(0, CHARACTERS_SHOWN_MAX), text.length > CHARACTERS_SHOWN_MAX && "…");
  return table(paths, [
    ["Field", (path) => h("code", {}, path)],
    ["Before", (path) => side("del", old.get(path))],
    ["After", (path) => side("ins", changed.get(path))],
  ], "No value differs.");
}
