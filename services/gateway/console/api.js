// The gateway's HTTP API, and the key that this tab uses for it.

import {parse} from './json.js';

const KEY = 'quorate.key';

/** A refusal by the gateway, or a failure with a code of the console's own. */
export class Failure extends Error {
  /**
   * @param {string} code
   * @param {string} message
   * @param {number} status The HTTP status, or 0 if there was no answer.
   */
  constructor(code, message, status = 0) {
    super(message);
    this.code = code;
    this.status = status;
  }

  /** @param {unknown} thrown */
  static from(thrown) {
    return thrown instanceof Failure ? thrown : new Failure('CONSOLE_FAILED', String(thrown));
  }
}

export const key = {
  get: () => sessionStorage.getItem(KEY),
  set: (/** @type {string} */ value) => sessionStorage.setItem(KEY, value),
  forget: () => sessionStorage.removeItem(KEY),
};

/** It emits `refused` when a request is answered with 401. */
export const access = new EventTarget();

/**
 * A template tag that encodes each value as one segment of a path.
 * @param {TemplateStringsArray} parts
 * @param {string[]} values
 */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

/**
 * Adds the parameters that have a value.
 * @param {string} base
 * @param {Query} query
 */
export function withQuery(base, query) {
  const given = Object.entries(query).flatMap(([name, value]) => (value ? [[name, String(value)]] : []));
  return given.length ? `${base}?${new URLSearchParams(given)}` : base;
}

/**
 * @param {string} url
 * @param {RequestInit & {headers?: Record<string, string>}} options
 */
async function request(url, options) {
  const headers = {...options.headers, ...(key.get() && {Authorization: `Bearer ${key.get()}`})};
  const response = await fetch(url, {...options, headers, cache: 'no-store'}).catch(() => {
    throw new Failure('UNREACHABLE', 'the gateway does not answer');
  });
  if (response.ok) return response;
  const {error} = await response.json().catch(() => ({}));
  const {status, statusText} = response;
  const failure = new Failure(error?.code ?? `HTTP_${status}`, error?.message ?? statusText, status);
  if (status === 401) access.dispatchEvent(new CustomEvent('refused', {detail: failure}));
  throw failure;
}

/**
 * @param {string} url
 * @param {Query} query
 * @param {AbortSignal} [signal]
 */
export async function get(url, query, signal) {
  return parse(await (await request(withQuery(url, query), {signal})).text());
}

/**
 * @param {string} url
 * @param {object} body
 */
export async function post(url, body) {
  const headers = {'Content-Type': 'application/json'};
  return parse(await (await request(url, {method: 'POST', headers, body: JSON.stringify(body)})).text());
}

/** @param {string} url */
export async function remove(url) {
  await request(url, {method: 'DELETE'});
}

/** @typedef {{name: string, id: string, data: string}} SentEvent */

/**
 * The gateway writes each field on one line.
 * @param {string} lines
 * @returns {SentEvent}
 */
function sentEvent(lines) {
  const field = (/** @type {string} */ name) => new RegExp(`(?:^|\\n)${name}: ?([^\\r\\n]*)`).exec(lines)?.[1] ?? '';
  return {name: field('event'), id: field('id'), data: field('data')};
}

/**
 * Reads server-sent events until the stream ends. `EventSource` will not do, since it cannot send a key.
 * @param {string} url
 * @param {string} after The id of the last event that was seen, if any.
 * @param {AbortSignal} signal
 * @param {(events: SentEvent[]) => void} onEvents Called once for all the events that came together.
 */
export async function follow(url, after, signal, onEvents) {
  const response = await request(url, {signal, headers: after ? {'Last-Event-ID': after} : {}});
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = '';
  for (let chunk = await reader?.read(); chunk?.value; chunk = await reader?.read()) {
    const blocks = (unfinished + chunk.value).split(/\r?\n\r?\n/);
    unfinished = blocks.pop() ?? '';
    const events = blocks.map(sentEvent).filter(({data}) => data);
    if (events.length) onEvents(events);
  }
}
