// Calls the gRPC services, through whichever node answers. `../api.d.ts` has their types.

import { sleep } from "./dom.js";

/** @typedef {keyof Api.Methods} Method */
/** @template {Method} M @typedef {Api.Some<Api.Methods[M]["request"]>} Request */
/** @template {Method} M @typedef {Api.Methods[M]["response"]} Response */

/** A call that keeps failing is given up this long after its first failure. */
const PATIENCE_MS = 10_000;
const RETRY_PAUSE_MS = 250;

const HOME = new URL(".", location.href).href;

/** Where calls may go. The first is in use. */
let nodes = [HOME];
/** Ends the calls to that node when it is left. */
let leaving = new AbortController();

export class Failure extends Error {
  /**
   * @param {string} code A gRPC status, such as `NotFound`.
   * @param {string} message
   */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** The token lasts as long as the tab. */
export const token = {
  get: () => sessionStorage.getItem("token"),
  /** @param {string | null} value */
  set: (value) => (value === null ? sessionStorage.removeItem("token") : sessionStorage.setItem("token", value)),
};

/**
 * Notes where the nodes are. Behind a proxy or a tunnel those addresses can be someone else's, so they are used only if
 * the page itself came from one of them.
 * @param {string[]} urls
 */
export function learnNodes(urls) {
  const all = urls.filter((url) => URL.canParse(url)).map((url) => new URL(url).href);
  if (all.some((url) => nodes.includes(url))) {
    nodes = [...new Set([...nodes, ...all])];
  }
}

/**
 * Moves calls from a node to the next.
 * @param {string | undefined} node
 */
export function leave(node = nodes[0]) {
  if (node === nodes[0] && node !== undefined && nodes.length > 1) {
    nodes = [...nodes.slice(1), node];
    leaving.abort();
    leaving = new AbortController();
  }
}

/**
 * Fetches a path from the node in use.
 * @param {string} path
 * @param {RequestInit} options
 */
export async function fetchText(path, options) {
  const signal = AbortSignal.any(options.signal ? [leaving.signal, options.signal] : [leaving.signal]);
  const headers = { authorization: `Bearer ${token.get()}` };
  const response = await fetch(nodes[0] + path, { ...options, signal, headers, cache: "no-store" });
  return response.text();
}

/**
 * Makes one attempt, and returns each message of the answer.
 * @template {Method} M
 * @param {M} method
 * @param {Request<M>} request
 * @param {AbortSignal} [signal]
 * @returns {Promise<Response<M>[]>}
 */
export async function attempt(method, request, signal) {
  /** @type {(Response<M> & {error?: {code: string, message: string}})[]} */
  let messages;
  const [node] = nodes;
  try {
    const text = await fetchText(`api/${method}`, { method: "POST", body: JSON.stringify(request), signal });
    messages = text.trimEnd().split("\n").map((line) => JSON.parse(line));
  } catch {
    throw new Failure("Unknown", `${node} does not answer`);
  }
  const error = messages.at(-1)?.error;
  if (error?.code === "Unauthenticated") {
    dispatchEvent(new Event("unauthenticated"));
  }
  if (error) {
    throw new Failure(error.code, error.message);
  }
  return messages;
}

/**
 * Returns each message of an answer, from the first node that gives it.
 * @template {Method} M
 * @param {M} method
 * @param {Request<M>} request
 * @param {AbortSignal} [signal]
 */
export async function stream(method, request, signal) {
  let [giveUp, isInDoubt] = [Infinity, false];
  for (;;) {
    const node = nodes[0];
    try {
      return await attempt(method, request, signal);
    } catch (error) {
      signal?.throwIfAborted();
      const { code, message } = /** @type {Failure} */ (error);
      isInDoubt ||= code === "Unknown" && "request_id" in request;
      giveUp = Math.min(giveUp, Date.now() + PATIENCE_MS);
      if (!["Unavailable", "Unknown"].includes(code) || Date.now() > giveUp) {
        throw isInDoubt ? new Failure("Unknown", `it may have happened, so look at History: ${message}`) : error;
      }
      leave(node);
      await sleep(RETRY_PAUSE_MS);
    }
  }
}

/**
 * @template {Method} M
 * @param {M} method
 * @param {Request<M>} request
 * @param {AbortSignal} [signal]
 */
export async function read(method, request, signal) {
  return /** @type {Response<M>} */ ((await stream(method, request, signal))[0]);
}

/**
 * Returns the items in one field of every page of a list.
 * @template {Method} M
 * @template {keyof Response<M>} Field
 * @param {M} method
 * @param {Field} field
 * @param {Request<M>} request
 * @param {AbortSignal} [signal]
 */
export async function list(method, field, request, signal) {
  return /** @type {Response<M>[Field]} */ ((await stream(method, request, signal)).flatMap((page) => page[field]));
}

/**
 * Makes a write, once however often it has to be sent.
 * @template {Method} M
 * @param {M} method
 * @param {Request<M>} request
 */
export function write(method, request) {
  return read(method, { ...request, request_id: { id: crypto.getRandomValues(new Uint8Array(16)).toHex() } });
}
