import {get, path} from '../api.js';
import {useLoad, useTitle} from '../hooks.js';
import {
  chooser, cursorPager, errorLine, facts, field, Filters, panel, progress, runLink, table, useDetails,
} from '../parts.js';
import {badge} from '../state.js';
import {time, Value, visible} from '../text.js';
import {Replay} from './replay.js';

const {h, Fragment} = preact;
const {useLayoutEffect, useState} = preactHooks;

/** @param {{id: string, onClosed: () => void}} props */
function Letter({id, onClosed}) {
  /** @type {Loaded<Api.DeadLetter>} */
  const loaded = useLoad((signal) => get(path`v1/dead-letters/${id}`, {}, signal), [id]);
  const letter = loaded.data;
  return panel('Dead letter', letter?.status && badge(letter.status), progress(loaded),
    letter && h('div', {class: 'body stack'},
      letter.errors.slice(0, 10).map(errorLine),
      letter.errors.length > 10 && h('p', {class: 'muted'}, `And ${letter.errors.length - 10} more errors.`),
      facts({
        'Run': !['trigger', 'unreadable'].includes(letter.kind) && runLink(letter.id),
        'Workflow': `${letter.workflow_id} ${letter.version ?? ''}`,
        'Subject': letter.subject && visible(letter.subject),
        'Correlation id': letter.correlation_id !== letter.id && visible(letter.correlation_id),
      }),
      'input' in letter && h(Value, {label: 'Input', value: letter.input}),
      letter.headers && h(Value, {label: 'Headers', value: letter.headers}),
      letter.body !== undefined && h(Value, {label: 'Body', value: letter.body, isText: true}),
      h(Replay, {letter, onClosed})));
}

/** @param {ViewProps} props */
export function DeadLetters({query}) {
  useTitle('Dead letters');
  const place = JSON.stringify(query);
  const {workflow_id, code, after} = query;
  /** @type {Loaded<{dead_letters: Api.DeadLetter[], next: string | null}>} */
  const list = useLoad(
    (signal) => get('v1/dead-letters', {workflow_id, code, after, limit: 25}, signal), [place], () => 3000);

  const [choice, choose] = useState({id: '', place});
  const chosen = choice.place === place ? choice.id : '';
  useLayoutEffect(() => choose({id: chosen || (list.data?.dead_letters[0]?.id ?? ''), place}), [list.data]);
  const details = useDetails();

  return h(Fragment, null,
    h('h1', null, 'Dead letters'),
    h(Filters, {page: '/dead-letters', query}, field('Code', h('input', {name: 'code', size: 24}))),
    h('div', {class: 'columns'},
      panel('Open letters', null,
        progress(list),
        list.data && table(list.data.dead_letters, [
          ['Cause', ({id, errors}) => chooser(visible(errors[0]?.code ?? 'unknown'), (event) => {
            choose({id, place});
            details.enter(event);
          }), 'id'],
          ['Workflow', (letter) => letter.workflow_id],
          ['Step', (letter) => letter.errors[0]?.step_id ?? '–'],
          ['Kind', (letter) => letter.kind, 'muted'],
          ['Since', (letter) => time(letter.created_at), 'tight'],
        ], {
          key: (letter) => letter.id,
          current: chosen,
          empty: workflow_id || code || after ? 'No dead letter matches.' : 'There are no dead letters.',
        }),
        cursorPager('/dead-letters', query, list.data?.next)),
      h('div', details.props, chosen && h(Letter, {key: chosen, id: chosen, onClosed: list.reload}))));
}
