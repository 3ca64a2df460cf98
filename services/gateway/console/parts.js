// The pieces that several views share.

import {Failure, get, path} from './api.js';
import {go, useAction, useLoad, useScope} from './hooks.js';
import {keepsNumbers, parse} from './json.js';
import {count, visible} from './text.js';

const {h, Fragment} = preact;
const {useLayoutEffect, useRef, useState} = preactHooks;

/**
 * @param {string} title
 * @param {Children} tools What stands beside the title.
 * @param {Children[]} content
 */
export const panel = (title, tools, ...content) => h('section', {class: 'panel', key: title, 'aria-label': title},
  h('header', null, h('h2', null, title), tools), ...content);

/** @param {string} text */
export const note = (text) => h('p', {class: 'note'}, text);

/** @param {{code: string, message: string, step_id?: string | null}} error */
export const errorLine = ({code, message, step_id}) => h('p', {class: 'error'},
  h('code', null, visible(code)), ' ', step_id && `in ${step_id}: `, visible(message));

/** @param {Failure | undefined} error */
export const alert = (error) => error && h('div', {role: 'alert'}, errorLine(error));

/** @param {{data?: unknown, error?: Failure}} loaded */
export const progress = ({data, error}) => (error ? alert(error) : data === undefined && note('Loading…'));

/**
 * Names and values. Those without a value are left out.
 * @param {Record<string, Children>} entries
 */
export const facts = (entries) => h('dl', {class: 'facts'}, Object.entries(entries).map(([name, value]) =>
  value && h('div', {key: name}, h('dt', null, name), h('dd', null, value))));

/**
 * @param {string} label
 * @param {Children} control
 */
export const field = (label, control) => h('label', {class: 'field'}, h('span', null, label), control);

/**
 * A button that keeps the focus when it is switched off, which `disabled` would not.
 * @param {string} label
 * @param {(event: MouseEvent) => unknown} onClick
 * @param {{isOff?: boolean, kind?: 'primary' | 'danger'}} options
 */
export const button = (label, onClick, {isOff = false, kind} = {}) => h('button', {
  'type': 'button',
  'class': kind,
  'aria-disabled': isOff,
  'onClick': (/** @type {MouseEvent} */ event) => isOff || onClick(event),
}, label);

/**
 * A button in a row, which shows that row's details.
 * @param {Children} label
 * @param {(event: Event) => void} onClick
 */
export const chooser = (label, onClick) => h('button', {type: 'button', class: 'link', onClick}, label);

/**
 * What is folded away is not drawn, so it costs nothing however large it is.
 * @param {{summary: Children, style?: string, startsOpen?: boolean, children?: Children}} props
 */
export function Fold({summary, style, startsOpen = false, children}) {
  const [isOpen, setOpen] = useState(startsOpen);
  const onToggle = (/** @type {Event} */ event) =>
    setOpen(/** @type {HTMLDetailsElement} */ (event.currentTarget).open);
  return h('details', {class: style, open: isOpen, onToggle}, h('summary', null, summary), isOpen && children);
}

/** @param {string} id */
export const runLink = (id) => h('a', {class: 'id', href: path`#/runs/${id}`}, id);

/** @param {HTMLFormElement} form */
export const valuesOf = (form) => /** @type {Record<string, string>} */ (Object.fromEntries(new FormData(form)));

/** @param {Event} event */
export const valueOf = (event) => /** @type {HTMLInputElement} */ (event.currentTarget).value;

/**
 * @param {(values: Record<string, string>) => unknown} use
 * @returns {(event: Event) => void}
 */
export const submit = (use) => (event) => {
  event.preventDefault();
  use(valuesOf(/** @type {HTMLFormElement} */ (event.currentTarget)));
};

/**
 * @param {string} what
 * @param {string} text
 */
export function typedJson(what, text) {
  if (!keepsNumbers && /\d{16}/.test(text)) {
    throw new Failure('OLD_BROWSER', `this browser would round a number in ${what}`);
  }
  try {
    return parse(text);
  } catch (thrown) {
    throw new Failure('NOT_JSON', `${what} is not JSON: ${/** @type {Error} */ (thrown).message}`);
  }
}

/** @param {KeyboardEvent} event */
function moveBetweenRows(event) {
  const row = /** @type {Element} */ (event.target).closest('tr');
  const next = {ArrowDown: row?.nextElementSibling, ArrowUp: row?.previousElementSibling}[event.key];
  const control = next?.querySelector('a, button');
  if (!(control instanceof HTMLElement)) return;
  event.preventDefault();
  control.focus();
}

/**
 * @template T
 * @param {T[]} rows
 * @param {[heading: string, cell: (row: T) => Children, style?: string][]} columns
 * @param {{empty: string, key?: (row: T) => string, current?: string}} options
 */
export function table(rows, columns, {empty, key, current}) {
  if (!rows.length) return note(empty);
  return h('div', {class: 'scroll'}, h('table', null,
    h('thead', null, h('tr', null, columns.map(([heading, , style]) =>
      h('th', {scope: 'col', class: style}, heading)))),
    h('tbody', {onKeyDown: moveBetweenRows}, rows.map((row) =>
      h('tr', {key: key?.(row), 'aria-current': key && key(row) === current},
        columns.map(([, cell, style]) => h('td', {class: style}, cell(row))))))));
}

/**
 * Which page of a list is shown.
 * @param {number} size
 * @param {string} filter When it changes, the first page is shown.
 */
export function usePaging(size, filter = '') {
  const [chosen, choose] = useState({filter, page: 0});
  const wanted = chosen.filter === filter ? chosen.page : 0;
  const lastOf = (/** @type {number} */ total) => Math.max(0, Math.ceil(total / size) - 1);
  const pageOf = (/** @type {number} */ total) => Math.min(wanted, lastOf(total));
  const pager = (/** @type {number} */ total) => {
    const [page, last] = [pageOf(total), lastOf(total)];
    const turn = (/** @type {string} */ label, /** @type {number} */ to) =>
      button(label, () => choose({filter, page: to}), {isOff: to === page || to < 0 || to > last});
    return last > 0 && h('footer', {class: 'pager', key: 'pager'},
      h('span', null, `${count(page * size + 1)}–${count(Math.min((page + 1) * size, total))} of ${count(total)}`),
      turn('First', 0), turn('Previous', page - 1), turn('Next', page + 1), turn('Last', last));
  };
  return {offsetIn: (/** @type {number} */ total) => pageOf(total) * size, pager};
}

/**
 * One page of a list that is loaded whole.
 * @template T
 * @param {T[]} items
 * @param {number} size
 * @returns {[T[], Children]}
 */
export function useSlice(items, size) {
  const {offsetIn, pager} = usePaging(size);
  const offset = offsetIn(items.length);
  return [items.slice(offset, offset + size), pager(items.length)];
}

/**
 * The API's cursors only lead forwards, so the one before each is remembered.
 * @type {Map<string, string>}
 */
const cursorBefore = new Map();

/**
 * Buttons for a list that the gateway pages. The cursor is kept in the address.
 * @param {string} page
 * @param {Record<string, string>} query
 * @param {string | null | undefined} next
 */
export function cursorPager(page, query, next) {
  const current = query.after ?? '';
  const place = (/** @type {string} */ cursor) => JSON.stringify([page, Object.entries({...query, after: cursor})]);
  const previous = cursorBefore.get(place(current));
  const turn = (/** @type {string | undefined} */ cursor) => go(page, {...query, after: cursor});
  const forward = () => {
    cursorBefore.set(place(next ?? ''), current);
    turn(next ?? '');
  };
  // It stays while a page loads, so that its buttons keep the focus.
  return (current || next !== null) && h('footer', {class: 'pager', key: 'pager'},
    button('First', () => turn(''), {isOff: !current}),
    button('Previous', () => turn(previous), {isOff: previous === undefined}),
    button('Next', forward, {isOff: !next}));
}

/**
 * A form whose values are the address's query.
 * @param {{page: string, query: Record<string, string>, first?: Children, children?: Children}} props
 */
export function Filters({page, query, first, children}) {
  const form = useRef(/** @type {HTMLFormElement | null} */ (null));
  const mayRead = useScope('read');
  /** @type {{data?: {workflows: {workflow_id: string}[]}}} */
  const {data} = useLoad(async (signal) => (mayRead ? get('v1/workflows', {}, signal) : undefined), []);
  useLayoutEffect(() => {
    for (const control of form.current?.querySelectorAll('input, select') ?? []) {
      const input = /** @type {HTMLInputElement} */ (control);
      if (input.type === 'checkbox') input.checked = Boolean(query[input.name]);
      else input.value = query[input.name] ?? '';
    }
  }, [JSON.stringify(query)]);
  const onSubmit = submit((values) =>
    go(page, Object.fromEntries(Object.entries(values).map(([name, value]) => [name, value.trim()]))));
  const clear = () => {
    form.current?.reset();
    go(page);
  };
  // A phone has no room for all the fields above the list.
  const [isUnfolded, setUnfolded] = useState(false);
  const inUse = Object.entries(query).filter(([name, value]) => value && name !== 'after').length;
  const unfold = {'type': 'button', 'class': 'only-narrow', 'aria-expanded': isUnfolded};
  return h(Fragment, null,
    h('button', {...unfold, onClick: () => setUnfolded(!isUnfolded)}, inUse ? `Filters (${inUse} in use)` : 'Filters'),
    h('form', {class: isUnfolded ? 'filters' : 'filters only-wide', role: 'search', ref: form, onSubmit},
      first,
      field('Workflow', h('input', {name: 'workflow_id', list: 'workflows', autocomplete: 'off'})),
      h('datalist', {id: 'workflows'}, data?.workflows.map(({workflow_id}) => h('option', {value: workflow_id}))),
      children,
      h('button', {class: 'primary'}, 'Filter'),
      button('Clear', clear)));
}

/**
 * A button whose action cannot be taken back, so it asks first.
 * @param {{
 *   label: string, question: string, refusal?: string, children?: Children,
 *   action: (values: Record<string, string>) => Promise<unknown>,
 * }} props
 */
export function Confirm({label, question, refusal = 'Keep it', action, children}) {
  const dialog = useRef(/** @type {HTMLDialogElement | null} */ (null));
  const {act, isBusy, error} = useAction();
  const onSubmit = submit((values) => act(async () => {
    await action(values);
    dialog.current?.close();
  }));
  return h('div', null,
    button(`${label}…`, () => dialog.current?.showModal(), {kind: 'danger'}),
    h('dialog', {ref: dialog, 'aria-label': label}, h('form', {class: 'stack', onSubmit},
      h('p', null, question),
      children,
      alert(error),
      h('div', {class: 'actions'},
        button(refusal, () => dialog.current?.close()),
        h('button', {class: 'danger', 'aria-disabled': isBusy}, label)))));
}

/**
 * Holds the details of what was chosen in a list or a graph. Choosing moves the focus here, and Escape moves it back.
 * @param {() => void} [onEscape]
 */
export function useDetails(onEscape) {
  const ref = useRef(/** @type {HTMLDivElement | null} */ (null));
  const origin = useRef(/** @type {HTMLElement | null} */ (null));
  const [visit, setVisit] = useState(0);
  useLayoutEffect(() => {
    if (!visit || !ref.current) return;
    ref.current.focus({preventScroll: true});
    const {top} = ref.current.getBoundingClientRect();
    if (top < 0) ref.current.scrollIntoView({block: 'start'});
    if (top > innerHeight - 160) ref.current.scrollIntoView({block: 'nearest'});
  }, [visit]);
  const show = () => setVisit((visits) => visits + 1);
  const enter = (/** @type {Event} */ event) => {
    origin.current = /** @type {HTMLElement} */ (event.currentTarget);
    show();
  };
  const leave = () => {
    origin.current?.focus();
    onEscape?.();
  };
  const onKeyDown = (/** @type {KeyboardEvent} */ event) => {
    if (event.key === 'Escape' && !ref.current?.querySelector('dialog[open]')) leave();
  };
  return {show, enter, leave, props: {ref, onKeyDown, tabIndex: -1, class: 'details stack'}};
}

/**
 * @param {string} name
 * @param {string} text
 */
export function saveAs(name, text) {
  const link = Object.assign(document.createElement('a'), {download: name});
  link.href = URL.createObjectURL(new Blob([text]));
  link.click();
  URL.revokeObjectURL(link.href);
}
