// The lists of a run's page. A map makes each of them long, so each is paged.

import {chooser, panel, table, useSlice} from '../parts.js';
import {badge, look} from '../state.js';
import {cost, time, took, totalTokens, visible} from '../text.js';

const {h} = preact;
const {useState} = preactHooks;

/** @typedef {(step: string, event: Event) => void} OnChoose */

/**
 * @param {string} step
 * @param {OnChoose} onChoose
 */
const stepButton = (step, onChoose) => chooser(step, (event) => onChoose(step, event));

/** @param {Event} event */
const valueOf = (event) => /** @type {HTMLInputElement | HTMLSelectElement} */ (event.currentTarget).value;

/** @param {{waits: Api.Run['waiting_for'], onChoose: OnChoose}} props */
export function Waiting({waits, onChoose}) {
  const [some, pager] = useSlice(waits, 5);
  return panel('Waiting for', null, table(some, [
    ['Step', ({step}) => stepButton(step, onChoose), 'tight'],
    ['State', ({state}) => badge(state), 'tight'],
    ['Detail', ({state, detail}) => (state === 'approval' || state === 'effect' ? 'a person' : visible(detail))],
    ['Deadline', ({deadline}) => (deadline ? time(deadline) : '–'), 'tight'],
  ], {key: ({step}) => step, empty: 'Nothing, just now.'}), pager);
}

/** @param {{run: Api.Run, steps: Api.Step[], chosen: string, onChoose: OnChoose}} props */
export function Steps({run, steps, chosen, onChoose}) {
  const [name, setName] = useState('');
  const [state, setState] = useState('');
  const matching = steps.filter((it) => it.step.includes(name.trim()) && (!state || it.state === state));
  const [some, pager] = useSlice(matching, 15, `${name} ${state}`);
  const states = [...new Set([state, ...steps.map((it) => it.state)])].filter(Boolean).sort();

  const start = Date.parse(run.started_at);
  const end = run.status === 'open' ? Date.now() : Date.parse(run.timeline.at(-1)?.at ?? run.started_at);
  const percent = (/** @type {string | null} */ at) =>
    (at ? Math.min(100, (100 * (Date.parse(at) - start)) / Math.max(1, end - start)) : 100);
  /** @param {Api.Step} step */
  const bar = (step) => {
    const from = Math.min(98, percent(step.reached_at));
    const width = Math.max(2, percent(step.ended_at) - from);
    return h('svg', {'class': `span ${look(step.state).tone}`, 'aria-hidden': true},
      h('rect', {x: `${from}%`, width: `${width}%`, height: '100%', rx: 2}));
  };

  const tools = h('div', {class: 'actions'},
    h('input', {
      'type': 'search', 'placeholder': 'Find a step', 'aria-label': 'Find a step',
      'onInput': (/** @type {Event} */ event) => setName(valueOf(event)),
    }),
    h('select', {
      'aria-label': 'State', 'value': state,
      'onChange': (/** @type {Event} */ event) => setState(valueOf(event)),
    }, h('option', {value: ''}, 'any state'), states.map((value) => h('option', {value}, look(value).word))));
  const empty = steps.length ? 'No step matches.' : 'No step was reached.';
  return panel('Steps', tools, table(some, [
    ['Step', ({step}) => stepButton(step, onChoose), 'tight'],
    ['State', (it) => [badge(it.state), it.inherited_from && h('span', {class: 'tag'}, 'inherited')], 'tight'],
    ['When', bar, 'wide'],
    ['Took', (it) => (it.ended_at ? took(it.reached_at, it.ended_at) : '–'), 'number'],
    ['Attempts', (it) => it.attempts.length, 'number'],
    ['Tokens', (it) => totalTokens(it.usage), 'number'],
    ['Cost', (it) => cost(it.usage), 'number'],
  ], {key: ({step}) => step, current: chosen, empty}), pager);
}

/** @param {{run: Api.Run, onChoose: OnChoose}} props */
export function Timeline({run, onChoose}) {
  const [some, pager] = useSlice(run.timeline, 50);
  return panel('Timeline', null, table(some, [
    ['After', ({at}) => h('time', {dateTime: at, title: at}, took(run.started_at, at)), 'number muted'],
    ['Step', ({step}) => step && stepButton(step, onChoose), 'tight'],
    ['Event', ({event}) => event.replaceAll('_', ' '), 'tight'],
    ['Detail', ({detail}) => visible(detail), 'muted wide'],
  ], {empty: 'Nothing has happened yet.'}), pager);
}
