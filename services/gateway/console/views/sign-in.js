import {key} from '../api.js';
import {useTitle} from '../hooks.js';
import {alert, field, submit} from '../parts.js';

const {h} = preact;
const {useLayoutEffect, useRef} = preactHooks;

/** @param {{refusal?: import('../api.js').Failure, onKey: () => void}} props */
export function SignIn({refusal, onKey}) {
  useTitle('Sign in');
  const ref = useRef(/** @type {HTMLInputElement | null} */ (null));
  useLayoutEffect(() => ref.current?.focus(), []);
  const onSubmit = submit((values) => {
    key.set(values.key.trim());
    onKey();
  });
  // A header can carry only ASCII.
  const pattern = String.raw`\s*[!-~]+\s*`;
  return h('main', {class: 'sign-in'}, h('form', {class: 'panel body stack', onSubmit},
    h('h1', {class: 'brand'}, h('img', {src: 'console/icon.svg', alt: ''}), 'Sign in to Quorate'),
    field('API key', h('input', {ref, name: 'key', type: 'password', required: true, pattern, autocomplete: 'off'})),
    alert(refusal),
    h('button', {class: 'primary'}, 'Sign in'),
    h('p', {class: 'muted'},
      h('code', null, 'quorate keys create NAME --scope admin'),
      ' makes a key. This tab keeps it until it is closed.')));
}
