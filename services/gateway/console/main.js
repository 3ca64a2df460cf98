// Finds out who is looking, and shows the view that the address names.

import {access, Failure, get, key} from './api.js';
import {allows, Caller, useLoad} from './hooks.js';
import {keepsNumbers} from './json.js';
import {alert, button, note, progress} from './parts.js';
import {visible} from './text.js';
import {Approvals} from './views/approvals.js';
import {DeadLetters} from './views/dead-letters.js';
import {Fleet} from './views/fleet.js';
import {Run} from './views/run.js';
import {Runs} from './views/runs.js';
import {SignIn} from './views/sign-in.js';

const {h, render} = preact;
const {useErrorBoundary, useLayoutEffect, useRef, useState} = preactHooks;

/** @type {{name: string, title: string, scopes: Api.Scope[], view: View}[]} */
const PAGES = [
  {name: 'runs', title: 'Runs', scopes: ['read'], view: Runs},
  {name: 'approvals', title: 'Approvals', scopes: ['read', 'approve'], view: Approvals},
  {name: 'dead-letters', title: 'Dead letters', scopes: ['read'], view: DeadLetters},
  {name: 'fleet', title: 'Fleet', scopes: ['read'], view: Fleet},
];

function useRoute() {
  const [hash, setHash] = useState(location.hash);
  useLayoutEffect(() => {
    const update = () => setHash(location.hash);
    addEventListener('hashchange', update);
    return () => removeEventListener('hashchange', update);
  }, []);
  const [, name = '', id = '', search = ''] = /^#\/([^/?]*)\/?([^?]*)\??(.*)$/.exec(hash) ?? [];
  return {name, id, query: Object.fromEntries(new URLSearchParams(search))};
}

/** @param {{children?: Children}} props */
function Guarded({children}) {
  const [thrown] = useErrorBoundary(reportError);
  return thrown ? alert(Failure.from(thrown)) : children;
}

/** @param {{caller: Api.Caller, signOut: () => void}} props */
function Console({caller, signOut}) {
  const {name, id, query} = useRoute();
  const pages = PAGES.filter(({scopes}) => scopes.some((scope) => allows(caller, scope)));
  const page = name ? pages.find((it) => it.name === name) : pages[0];
  const main = useRef(/** @type {HTMLElement | null} */ (null));
  useLayoutEffect(() => {
    main.current?.focus({preventScroll: true});
    scrollTo(0, 0);
  }, [name, id]);

  const content = () => {
    if (page) return page.name === 'runs' && id ? h(Run, {id, query}) : h(page.view, {query});
    const exists = !name || PAGES.some((it) => it.name === name);
    return note(exists ? 'This page needs a key with the scope “read”.' : 'There is no such page.');
  };
  return h(Caller.Provider, {value: caller},
    h('header', {class: 'top'},
      h('span', {class: 'brand'}, h('img', {src: 'console/icon.svg', alt: ''}), 'Quorate'),
      h('nav', null, pages.map((it) =>
        h('a', {href: `#/${it.name}`, 'aria-current': it === page ? 'page' : undefined}, it.title))),
      h('span', {class: 'caller'},
        caller.has_key ? [visible(caller.owner ?? ''), ` · ${caller.scopes.join(', ')}`] : 'No keys in use'),
      caller.has_key && button('Sign out', signOut)),
    h('main', {ref: main, tabIndex: -1, class: 'stack'},
      !keepsNumbers && alert(new Failure('OLD_BROWSER', 'this browser rounds numbers of more than 15 digits')),
      h(Guarded, {key: `${name}/${id}`}, content())));
}

function App() {
  // A new object begins a new session, and nothing of the old one stays on the page.
  const [session, setSession] = useState(/** @type {{isSignedOut?: boolean, refusal?: Failure}} */ ({}));
  /** @type {{data?: Api.Caller, error?: Failure}} */
  const me = useLoad(async (signal) => (session.isSignedOut ? undefined : get('v1/me', {}, signal)), [session]);
  const signOut = (/** @type {Failure | undefined} */ refusal = undefined) => {
    key.forget();
    setSession((old) => (old.isSignedOut ? old : {isSignedOut: true, refusal}));
  };
  useLayoutEffect(() => {
    access.addEventListener('refused', (event) =>
      signOut(key.get() ? /** @type {CustomEvent} */ (event).detail : undefined));
  }, []);

  if (session.isSignedOut) return h(SignIn, {refusal: session.refusal, onKey: () => setSession({})});
  return me.data ? h(Console, {caller: me.data, signOut: () => signOut()}) : h('main', null, progress(me));
}

render(h(App, null), /** @type {HTMLElement} */ (document.getElementById('app')));
