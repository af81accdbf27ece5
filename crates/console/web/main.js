// Signs in, and shows the page that the address names.

import { read, token } from "./api.js";
import { address, fill, h, link } from "./dom.js";
import clusterPage from "./pages/cluster.js";
import compaction from "./pages/compaction.js";
import datasources from "./pages/datasources.js";
import history from "./pages/history.js";
import iceberg from "./pages/iceberg.js";
import rules from "./pages/rules.js";
import sql from "./pages/sql.js";
import storage from "./pages/storage.js";
import tasks from "./pages/tasks.js";
import { failure, field, heading, note } from "./parts.js";
import { cluster, follow, onStatus } from "./status.js";

/** @type {[string, (visit: import("./parts.js").Visit) => import("./dom.js").Child[]][]} */
const PAGES = [
  ["Cluster", clusterPage],
  ["Datasources", datasources],
  ["Compaction", compaction],
  ["History", history],
  ["Rules", rules],
  ["Tasks", tasks],
  ["Iceberg", iceberg],
  ["Storage", storage],
  ["SQL", sql],
];

const THEMES = ["system", "light", "dark"];

/** Ends when the user signs out. */
let session = new AbortController();

function brand() {
  return h("div", { class: "brand" }, h("img", { src: "console/icon.svg", alt: "" }), "Dolmen");
}

/** @param {string} theme */
function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  localStorage.setItem("theme", theme);
}

/** @param {unknown} [error] */
function signOut(error) {
  session.abort();
  token.set(null);
  document.title = "Sign in · Dolmen";
  const input = h("input", { type: "password", required: true, autocomplete: "current-password" });
  /** @param {SubmitEvent} event */
  const submit = (event) => {
    event.preventDefault();
    // A header holds nothing but ASCII, and neither does a token.
    token.set(input.value.trim().replace(/[^!-~]/g, "?"));
    signIn();
  };
  const form = h("form", { class: "card sign-in", onsubmit: submit },
    brand(), field("Token", input), h("button", { class: "primary" }, "Sign in"), error !== undefined && failure(error),
    note("It is the one that the command line takes in DOLMEN_TOKEN, and is kept until this tab is closed."));
  fill(document.body, h("main", {}, form));
  input.focus();
}

async function signIn() {
  try {
    const { user } = await read("GetOwnUser", { consistency: "CONSISTENCY_LOCAL" });
    session.abort();
    session = new AbortController();
    show(/** @type {Api.User} */ (user), session.signal);
  } catch (error) {
    signOut(error);
  }
}

/** @param {AbortSignal} signal */
function connection(signal) {
  const element = h("a", { href: address("cluster") });
  onStatus(signal, () => {
    const { status, failure } = cluster;
    const isWell = !failure && status?.leader !== undefined;
    element.className = `connection ${isWell ? "good" : status || failure ? "bad" : "quiet"}`;
    fill(element, failure ? "No answer" : !status ? "Connecting" : isWell ? `Through node ${status.answered_by}` : "No leader");
  });
  return element;
}

/**
 * @param {Api.User} user
 * @param {AbortSignal} signal
 */
function show(user, signal) {
  const main = h("main", { class: "stack" });
  const links = PAGES.map(([name]) => link(name, name.toLowerCase()));
  const focusPage = () => main.querySelector("h1")?.focus();
  const themes = THEMES.map((theme) => h("option", { selected: theme === document.documentElement.dataset.theme }, theme));
  /** @type {HTMLSelectElement} */
  const theme = h("select", { onchange: () => setTheme(theme.value) }, ...themes);
  const foot = h("footer", {}, connection(signal), field("Theme", theme), note(`${user.name} (${user.role})`),
    h("button", { type: "button", onclick: () => signOut() }, "Sign out"));
  const skip = h("button", { type: "button", class: "skip", onclick: focusPage }, "Skip to the page");
  fill(document.body, skip, h("aside", {}, brand(), h("nav", { "aria-label": "Pages" }, ...links), foot), main);

  let visit = new AbortController();
  const route = () => {
    visit.abort();
    visit = new AbortController();
    const [path, query] = location.hash.slice("#/".length).split("?");
    const index = PAGES.findIndex(([name]) => name.toLowerCase() === (path || "cluster"));
    const [name, page] = PAGES[index] ?? ["No such page", () => [heading("There is no such page")]];
    links.forEach((it, position) => (it.ariaCurrent = position === index ? "page" : null));
    document.title = `${name} · Dolmen`;
    fill(main, ...page({ parameters: new URLSearchParams(query), user, signal: AbortSignal.any([signal, visit.signal]) }));
    focusPage();
  };
  /** @param {KeyboardEvent} event */
  const shortcut = (event) => {
    const isTyping = event.target instanceof Element && event.target.closest("input, textarea, select, dialog");
    if (!isTyping && !event.ctrlKey && !event.metaKey && !event.altKey && /^[1-9]$/.test(event.key)) {
      links[Number(event.key) - 1]?.click();
    }
  };
  links.forEach((it, position) => it.append(h("kbd", { "aria-hidden": "true" }, position + 1)));
  addEventListener("hashchange", route, { signal });
  addEventListener("keydown", shortcut, { signal });
  addEventListener("unauthenticated", () => signOut("the token is no longer valid"), { signal });
  follow(signal);
  route();
}

setTheme(localStorage.getItem("theme") ?? "system");
if (token.get() === null) {
  signOut();
} else {
  signIn();
}
