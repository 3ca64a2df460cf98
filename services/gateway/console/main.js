// Finds out who is looking, and shows the view that the address names.

import {Failure, gateway, get, key, overdue, OVERDUE_MS, post} from './api.js';
import {allows, Caller, useAction, useLoad} from './hooks.js';
import {keepsNumbers} from './json.js';
import {alert, button, note, progress} from './parts.js';
import {visible} from './text.js';
import {DeadLetters} from './views/dead-letters.js';
import {Fleet} from './views/fleet.js';
import {Inbox} from './views/inbox.js';
import {Reviews} from './views/reviews.js';
import {Run} from './views/run.js';
import {Runs} from './views/runs.js';
import {returnFromProvider, SignIn} from './views/sign-in.js';
import {Usage} from './views/usage.js';
import {Workflow, Workflows} from './views/workflows.js';

const {h, Fragment, render} = preact;
const {useErrorBoundary, useLayoutEffect, useRef, useState} = preactHooks;

/**
 * A page with a `viewOfOne` shows that when the address has an id.
 * @type {{name: string, title: string, scopes: Api.Scope[], view: View, viewOfOne?: View}[]}
 */
const PAGES = [
  {name: 'runs', title: 'Runs', scopes: ['read'], view: Runs, viewOfOne: Run},
  {name: 'inbox', title: 'Inbox', scopes: ['read', 'approve'], view: Inbox},
  {name: 'reviews', title: 'Reviews', scopes: ['read'], view: Reviews},
  {name: 'workflows', title: 'Workflows', scopes: ['read'], view: Workflows, viewOfOne: Workflow},
  {name: 'dead-letters', title: 'Dead letters', scopes: ['read'], view: DeadLetters},
  {name: 'usage', title: 'Usage', scopes: ['read'], view: Usage},
  {name: 'fleet', title: 'Fleet', scopes: ['read'], view: Fleet},
];

/** @param {string} part A link may have been cut short in the middle of an escape. */
function decoded(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

function useRoute() {
  const [hash, setHash] = useState(location.hash);
  useLayoutEffect(() => {
    const update = () => setHash(location.hash);
    addEventListener('hashchange', update);
    return () => removeEventListener('hashchange', update);
  }, []);
  const [, name = '', id = '', search = ''] = /^#\/([^/?]*)\/?([^?]*)\??(.*)$/.exec(hash) ?? [];
  return {name, id: decoded(id), query: Object.fromEntries(new URLSearchParams(search))};
}

/** @param {{children?: Children}} props */
function Guarded({children}) {
  // Preact calls it as a method, which `reportError` itself does not allow.
  const [thrown] = useErrorBoundary((error) => reportError(error));
  return thrown ? alert(Failure.from(thrown)) : children;
}

function Overdue() {
  const [isShown, show] = useState(false);
  useLayoutEffect(() => gateway.addEventListener('overdue', () => show(overdue.size > 0)), []);
  return isShown && h('p', {role: 'alert', class: 'overdue'},
    `The gateway has not answered for more than ${OVERDUE_MS / 1000} s. What you see may be out of date.`);
}

/** @param {{caller: Api.Caller, onSignedOut: () => void}} props */
function Console({caller, onSignedOut}) {
  const {name, id, query} = useRoute();
  const pages = PAGES.filter(({scopes}) => scopes.some((scope) => allows(caller, scope)))
    .filter((it) => it.view !== Fleet || !caller.tenant);
  const page = name ? pages.find((it) => it.name === name) : pages[0];
  const viewOfOne = id ? page?.viewOfOne : undefined;
  const place = viewOfOne ? `${name}/${id}` : page?.name;
  const main = useRef(/** @type {HTMLElement | null} */ (null));
  useLayoutEffect(() => {
    main.current?.focus({preventScroll: true});
    scrollTo(0, 0);
  }, [place]);

  const leaving = useAction();
  const signOut = () => leaving.act(async () => {
    // A session outlives this page, so it is over only when the gateway says so.
    if (caller.is_signed_in) await post('v1/sign-out', {});
    onSignedOut();
  });

  const content = () => {
    if (page) return h(viewOfOne ?? page.view, {id, query});
    const exists = !name || PAGES.some((it) => it.name === name);
    if (!exists) return note('There is no such page.');
    const isOfAllTenants = name === 'fleet' && caller.tenant;
    return note(isOfAllTenants ? 'This page tells of all tenants.' : 'This page needs the scope “read”.');
  };
  const groups = caller.groups.length ? `Groups: ${caller.groups.join(', ')}` : undefined;
  const who = [visible(caller.owner ?? ''), h('span', {class: 'only-wide'}, ` · ${caller.scopes.join(', ')}`)];
  return h(Caller.Provider, {value: caller},
    h('header', {class: 'top'},
      h('span', {class: 'brand'}, h('img', {src: 'console/icon.svg', alt: ''}), 'Quorate'),
      h('nav', null, pages.map((it) =>
        h('a', {href: `#/${it.name}`, 'aria-current': it === page ? 'page' : undefined}, it.title))),
      h('span', {class: 'caller', title: groups}, caller.has_key ? who : 'No keys in use'),
      caller.has_key && button('Sign out', signOut, {isOff: leaving.isBusy})),
    h('main', {ref: main, tabIndex: -1, class: 'stack'},
      alert(leaving.error),
      !keepsNumbers && alert(new Failure('OLD_BROWSER', 'this browser rounds numbers of more than 15 digits')),
      h(Guarded, {key: place}, content())));
}

/** @param {{firstRefusal?: Failure}} props */
function App({firstRefusal}) {
  // A new object begins a new session, and nothing of the old one stays on the page.
  const [session, setSession] = useState(
    /** @type {{isSignedOut?: boolean, refusal?: Failure}} */ ({isSignedOut: !!firstRefusal, refusal: firstRefusal}));
  /** @type {{data?: Api.Caller, error?: Failure}} */
  const me = useLoad(async (signal) => (session.isSignedOut ? undefined : get('v1/me', {}, signal)), [session]);
  const known = useRef(me.data);
  known.current = me.data;
  const end = (/** @type {Failure | undefined} */ refusal = undefined) => {
    key.forget();
    setSession((old) => (old.isSignedOut ? old : {isSignedOut: true, refusal}));
  };
  useLayoutEffect(() => {
    gateway.addEventListener('refused', (event) => {
      if (known.current?.is_signed_in) end(new Failure('UNAUTHENTICATED', 'your session has ended; sign in again'));
      else end(key.get() ? /** @type {CustomEvent} */ (event).detail : undefined);
    });
  }, []);

  if (session.isSignedOut) return h(SignIn, {refusal: session.refusal, onKey: () => setSession({})});
  return me.data ? h(Console, {caller: me.data, onSignedOut: () => end()}) : h('main', null, progress(me));
}

render(h(Fragment, null, h(Overdue, null), h(App, {firstRefusal: returnFromProvider()})),
  /** @type {HTMLElement} */ (document.getElementById('app')));
