// The runs that were sampled for review, one at a time. Their scores are hidden, so as not to sway the review.

import {get, path, post} from '../api.js';
import {useAction, useLoad, useScope, useTitle} from '../hooks.js';
import {alert, button, field, Filters, note, panel, progress, runLink, valueOf} from '../parts.js';
import {time, Value} from '../text.js';

const {h, Fragment} = preact;
const {useState} = preactHooks;

/** @param {{summary: Api.RunSummary, onDone: () => void}} props */
function Review({summary: {run_id, workflow_id, version, started_at}, onDone}) {
  /** @type {Loaded<Api.Run>} */
  const loaded = useLoad((signal) => get(path`v1/runs/${run_id}`, {format: 'quorate', timeline: 1}, signal), []);
  const [comment, setComment] = useState('');
  const {act, isBusy, error} = useAction();
  const mayReview = useScope('approve');
  const rate = (/** @type {string} */ rating) => () => act(async () => {
    await post(path`v1/runs/${run_id}/review`, {rating, comment});
    onDone();
  });
  const run = loaded.data;
  const onInput = (/** @type {Event} */ event) => setComment(valueOf(event));
  return panel('To review', runLink(run_id), h('div', {class: 'body stack'},
    h('p', {class: 'muted'}, `${workflow_id} ${version}, `, time(started_at)),
    progress(loaded),
    run && h(Value, {label: 'Input', value: run.input}),
    run && h(Value, {label: 'Result', value: run.outcome?.result}),
    mayReview
      ? field('Comment', h('textarea', {rows: 2, class: 'words', maxLength: 2000, onInput}))
      : note('Reviewing needs the scope “approve”.'),
    alert(error),
    h('div', {class: 'actions'},
      button('Good', rate('good'), {isOff: isBusy || !run || !mayReview}),
      button('Bad', rate('bad'), {isOff: isBusy || !run || !mayReview}),
      button('Skip', onDone, {isOff: isBusy}))));
}

/** @param {{filter: Query}} props */
function Queue({filter}) {
  // The place of the last that was reviewed or skipped. Runs that come later wait for the next visit.
  const [after, setAfter] = useState('');
  const query = {...filter, awaits_review: 'true', limit: 1, after};
  /** @type {Loaded<{runs: Api.RunSummary[], next: string | null}>} */
  const page = useLoad((signal) => get('v1/runs', query, signal), [after]);
  const summary = page.data?.runs[0];
  return h(Fragment, null,
    progress(page),
    page.data && !summary && note(after ? 'That was the last one.' : 'No run awaits review.'),
    summary && h(Review, {key: summary.run_id, summary, onDone: () => setAfter(page.data?.next ?? '')}));
}

/** @param {ViewProps} props */
export function Reviews({query}) {
  useTitle('Reviews');
  const {workflow_id, label} = query;
  return h(Fragment, null,
    h('h1', null, 'Reviews'),
    h(Filters, {page: '/reviews', query},
      field('Label', h('input', {name: 'label', size: 16, placeholder: 'tenant=acme'}))),
    h(Queue, {key: JSON.stringify(query), filter: {workflow_id, label}}));
}
