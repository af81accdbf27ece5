// What every page is made of.

import { fill, h, sleep } from "./dom.js";
import { number } from "./format.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {{parameters: URLSearchParams, user: Api.User, signal: AbortSignal}} Visit The signal ends with the visit to a page. */
/** @typedef {"good" | "busy" | "warning" | "bad" | "quiet"} Tone */

const ROWS_PER_STEP = 100;
const CHARACTERS_SHOWN_MAX = 200_000;

/** @type {Record<string, Tone>} */
const TONES = {
  ...Object.fromEntries(["leader", "planned", "idle", "SUCCESS", "used", "load", "insert"].map((it) => [it, "good"])),
  ...Object.fromEntries(["running", "RUNNING", "planning", "starting", "update", "broadcast"].map((it) => [it, "busy"])),
  ...Object.fromEntries(["waiting", "suspended", "lagging"].map((it) => [it, "warning"])),
  ...Object.fromEntries(["unreachable", "failing", "parked", "stopped", "FAILED", "drop", "delete"].map((it) => [it, "bad"])),
};

/**
 * @param {string} text
 * @param {Tone} [tone] The default follows from the text.
 */
export function badge(text, tone = Object.hasOwn(TONES, text) ? TONES[text] : "quiet") {
  return h("span", { class: `badge ${tone}` }, text);
}

/**
 * @param {string} title
 * @param {Child[]} actions
 */
export function heading(title, ...actions) {
  return h("header", {}, h("h1", { tabindex: -1 }, title), h("div", { class: "actions" }, ...actions));
}

/**
 * @param {string} title
 * @param {Child[]} children
 */
export function card(title, ...children) {
  return h("section", { class: "card", "aria-label": title }, h("h2", {}, title), ...children);
}

/** @param {string} words What follows `dolmen`. */
export function command(words) {
  return h("code", {}, `dolmen ${words}`);
}

/** @param {Child[]} children */
export function note(...children) {
  return h("p", { class: "note" }, ...children);
}

/**
 * @param {Tone} tone
 * @param {Child[]} children
 */
export function notice(tone, ...children) {
  return h("p", { class: `notice ${tone}` }, ...children);
}

/** @param {unknown} error */
export function failure(error) {
  const message = error instanceof Error ? error.message : String(error);
  return h("p", { class: "notice bad", role: "alert" }, message.charAt(0).toUpperCase() + message.slice(1));
}

/**
 * Shows a few large figures, each with its name and a remark.
 * @param {[string, Child, Child?][]} figures
 */
export function tiles(figures) {
  return h("dl", { class: "tiles" }, ...figures.map(([name, value, remark]) =>
    h("div", {}, h("dt", {}, name), h("dd", {}, value), remark && h("dd", { class: "remark" }, remark))));
}

/** @param {string} text */
export function code(text) {
  const rest = text.length - CHARACTERS_SHOWN_MAX;
  return h("pre", { tabindex: 0 }, text.slice(0, CHARACTERS_SHOWN_MAX), rest > 0 && `\n… and ${number(rest)} more characters`);
}

/**
 * @param {string} label
 * @param {HTMLElement} control
 */
export function field(label, control) {
  return h("label", {}, h("span", {}, label), control);
}

/**
 * Something that is drawn only once it is opened.
 * @param {Child} summary
 * @param {() => Child} draw
 */
export function disclosure(summary, draw, isOpen = false) {
  const body = h("div");
  return h("details", { open: isOpen, ontoggle: () => body.firstChild ?? fill(body, draw()) }, h("summary", {}, summary), body);
}

/**
 * Shows items a hundred at a time. A column whose heading starts with `#` holds figures.
 * @template Item
 * @param {Item[]} items
 * @param {[string, (item: Item) => Child][]} columns
 * @param {string} ifEmpty
 */
export function table(items, columns, ifEmpty = "There are none.") {
  if (items.length === 0) {
    return note(ifEmpty);
  }
  /** @param {string} name */
  const kind = (name) => ({ class: name.startsWith("#") && "figure" });
  const body = h("tbody");
  const more = h("button", { type: "button", onclick: () => grow() });
  const grow = () => {
    const next = items.slice(body.rows.length, body.rows.length + ROWS_PER_STEP);
    body.append(...next.map((item) => h("tr", {}, ...columns.map(([name, cell]) => h("td", kind(name), cell(item))))));
    more.hidden = body.rows.length === items.length;
    fill(more, `Show more (${number(items.length - body.rows.length)} left)`);
  };
  grow();
  const head = h("tr", {}, ...columns.map(([name]) => h("th", { scope: "col", ...kind(name) }, name.replace(/^#/, ""))));
  return h("div", { class: "table" }, h("table", {}, h("thead", {}, head), body), more);
}

/**
 * Returns an element that shows what is loaded. If it is loaded again and again, it is drawn only when it has changed,
 * and not while the user is in it.
 * @template Data
 * @param {AbortSignal} signal
 * @param {() => Promise<Data>} load
 * @param {(data: Data) => Child[]} draw
 * @param {number} [everyMs]
 */
export function loaded(signal, load, draw, everyMs) {
  const element = h("div", { class: "stack", "aria-busy": "true" }, note("Loading…"));
  const isInUse = () =>
    element.querySelector(":focus-visible, details[open]") !== null ||
    (getSelection()?.type === "Range" && element.contains(getSelection()?.anchorNode ?? null));
  (async () => {
    for (let drawn = ""; !signal.aborted; await sleep(everyMs)) {
      try {
        const data = await load();
        const text = JSON.stringify(data, (name, value) => (name === "revision" ? undefined : value));
        if (text !== drawn && !isInUse()) {
          fill(element, ...draw(data));
          drawn = text;
        }
      } catch (error) {
        fill(element, failure(error));
        drawn = "";
      }
      element.ariaBusy = "false";
      if (everyMs === undefined) {
        break;
      }
    }
  })();
  return element;
}

/**
 * Opens a dialog. Closing it, with Escape too, ends its signal.
 * @param {string} title
 * @param {(signal: AbortSignal, close: () => void) => Child[]} draw
 */
export function dialog(title, draw) {
  const closing = new AbortController();
  /** @type {HTMLDialogElement} */
  const element = h("dialog", { "aria-label": title, onclose: () => (closing.abort(), element.remove()) });
  const close = () => element.close();
  const top = h("header", {}, h("h2", {}, title), h("button", { type: "button", onclick: close }, "Close"));
  document.body.append(fill(element, top, h("div", { class: "stack" }, ...draw(closing.signal, close))));
  addEventListener("hashchange", close, { signal: closing.signal });
  element.showModal();
}

/**
 * A form that asks why, and then makes a change. What that comes to takes the form's place.
 * @param {string} action
 * @param {(audit: {comment: string}) => Promise<Child>} change
 */
export function confirmation(action, change) {
  const [comment, button] = [h("input", { maxlength: 2048 }), h("button", { class: "primary" }, action)];
  const outcome = h("div", { role: "status" });
  /** @param {SubmitEvent} event */
  const submit = async (event) => {
    event.preventDefault();
    button.disabled = true;
    fill(outcome, note("Working…"));
    try {
      fill(outcome, await change({ comment: comment.value }));
      form.remove();
    } catch (error) {
      fill(outcome, failure(error));
      button.disabled = false;
    }
  };
  const form = h("form", { class: "fields", onsubmit: submit }, field("Why, for the audit trail", comment), button);
  return h("div", { class: "stack" }, form, outcome);
}

/**
 * A button for those who have a role. Others are told which it takes.
 * @param {Api.User} user
 * @param {"read-write" | "admin"} role
 * @param {string} text
 * @param {() => void} onclick
 */
export function restricted(user, role, text, onclick) {
  const may = user.role === role || user.role === "admin";
  return h("button", { type: "button", onclick, disabled: !may }, may ? text : `${text} (needs ${role})`);
}
