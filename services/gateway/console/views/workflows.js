// The workflows that are deployed, and one of them with its versions.

import {get, path, withQuery} from '../api.js';
import {go, useLoad, useScope, useTitle} from '../hooks.js';
import {field, note, panel, progress, table, useSlice, valueOf} from '../parts.js';
import {badge} from '../state.js';
import {cost, count, visible} from '../text.js';
import {Chat} from './chat.js';
import {Graph} from './graph.js';
import {WorkflowScores} from './scores.js';
import {Start} from './start.js';

const {h, Fragment} = preact;
const {useState} = preactHooks;

/** @param {string} workflow_id */
const related = (workflow_id) => h('div', {class: 'actions links'},
  [['runs', 'Its runs'], ['inbox', 'Its requests'], ['dead-letters', 'Its dead letters']].map(([page, label]) =>
    h('a', {href: withQuery(`#/${page}`, {workflow_id})}, label)));

export function Workflows() {
  useTitle('Workflows');
  /** @type {Loaded<{workflows: Api.Workflow[]}>} */
  const list = useLoad((signal) => get('v1/workflows', {}, signal), [], () => 5000);
  const [name, setName] = useState('');
  const all = list.data?.workflows ?? [];
  const matching = all
    .filter((it) => `${it.workflow_id} ${it.legacy_id ?? ''}`.toLowerCase().includes(name.trim().toLowerCase()))
    .sort((one, other) => one.workflow_id.localeCompare(other.workflow_id));
  const [some, pager] = useSlice(matching, 50);
  const onInput = (/** @type {Event} */ event) => setName(valueOf(event));
  return h(Fragment, null,
    h('h1', null, 'Workflows'),
    h('div', {class: 'filters'}, field('Find a workflow', h('input', {type: 'search', onInput}))),
    h('section', {'class': 'panel', 'aria-label': 'Workflows'},
      progress(list),
      list.data && table(some, [
        ['Workflow', ({workflow_id, paused}) =>
          [h('a', {href: path`#/workflows/${workflow_id}`}, workflow_id), ' ', paused && badge('paused')]],
        ['Current version', ({current}) => current ?? '–'],
        ['Versions', ({versions}) => count(versions.length), 'only-wide'],
        ['', ({workflow_id}) => related(workflow_id), 'only-wide'],
      ], {
        key: ({workflow_id}) => workflow_id,
        empty: all.length ? 'No workflow matches.' : 'There are no workflows yet. “quorate deploy” adds one.',
      }),
      pager));
}

/** @param {{workflow: Api.Workflow, shown?: string}} props */
function Versions({workflow: {workflow_id, current, versions, aliases}, shown}) {
  const [some, pager] = useSlice(versions.toReversed(), 10);
  const stateOf = (/** @type {typeof versions[number]} */ {version, released, withdrawn}) => [
    withdrawn ? 'withdrawn' : (released ? 'released' : 'draft'), ' ', version === current && badge('current'),
  ];
  return panel('Versions', null, table(some, [
    ['Version', ({version}) => h('a', {href: withQuery(path`#/workflows/${workflow_id}`, {version})}, version)],
    ['State', stateOf],
    ['Aliases', ({version}) => visible(Object.keys(aliases).filter((it) => aliases[it] === version).join(', ') || '–')],
  ], {key: ({version}) => version, current: shown, empty: 'It has no version.'}), pager);
}

/** @param {{canary: Api.Canary, current: string | null}} props */
function Canary({canary, current}) {
  const rows = [{version: `${canary.version} (canary)`, ...canary.canary}, {version: `${current}`, ...canary.current}];
  /**
   * @param {number | null} some
   * @param {number} runs
   */
  const share = (some, runs) => (some === null || !runs ? '–' : `${count(some)} (${(100 * some / runs).toFixed(1)}%)`);
  const state = canary.withdrawn_because === null
    ? `${canary.version} gets ${canary.percent}% of the runs that ask for no version.`
    : `${canary.version} was withdrawn: ${canary.withdrawn_because}.`;
  return panel('Canary', null, note(state), table(rows, [
    ['Version', ({version}) => version],
    ['Runs', ({runs}) => count(runs)],
    ['Failed', ({failed, runs}) => share(failed, runs)],
    ['Failed a scorer', ({failed_a_scorer, scored}) => share(failed_a_scorer, scored), 'only-wide'],
    ['Over the cost', ({over_cost, runs}) => share(over_cost, runs), 'only-wide'],
    ['Over the time', ({over_time, runs}) => share(over_time, runs), 'only-wide'],
    ['Mean cost', ({mean_cost}) => (mean_cost ? cost({cost: mean_cost, input_tokens: 0, output_tokens: 0}) : '–')],
    ['Mean time', ({mean_duration_ms: ms}) => (ms === null ? '–' : `${(ms / 1000).toFixed(2)} s`)],
  ], {key: ({version}) => version, empty: ''}));
}

/** @param {ViewProps} props */
export function Workflow({id, query: {version, conversation}}) {
  useTitle(id);
  /** @type {Loaded<Api.Workflow>} */
  const workflow = useLoad((signal) => get(path`v1/workflows/${id}`, {}, signal), [], () => 5000);
  /** @type {Loaded<Api.WorkflowVersion>} */
  const chosen = useLoad((signal) => get(path`v1/workflows/${id}/graph`, {version}, signal), [version]);
  const shown = chosen.data;
  const mayStart = useScope('trigger');
  if (!workflow.data) return h(Fragment, null, progress(workflow));

  const onConversation = (/** @type {string} */ next) => go(path`/workflows/${id}`, {version, conversation: next});
  /** @param {Api.WorkflowVersion} it */
  const starter = (it) => {
    const target = {key: it.version, workflowId: id, shown: it};
    if (!mayStart) return panel('Start a run', null, note('Starting a run needs the scope “trigger”.'));
    return it.is_conversation ? h(Chat, {...target, given: conversation, onConversation}) : h(Start, target);
  };
  return h(Fragment, null,
    h('div', {class: 'title'},
      h('h1', null, workflow.data.workflow_id),
      shown && h('span', {class: 'tag'}, shown.version),
      workflow.data.paused && badge('paused'),
      related(id)),
    shown?.purpose && h('p', {class: 'prose'}, visible(shown.purpose)),
    progress(workflow),
    progress(chosen),
    workflow.data.canary && h(Canary, {key: 'canary', canary: workflow.data.canary, current: workflow.data.current}),
    shown && h(Graph, {key: shown.version, plan: shown.graph}),
    h('div', {class: 'columns main-first', key: 'columns'},
      h('div', null, shown && starter(shown)),
      h(Versions, {workflow: workflow.data, shown: shown?.version})),
    h(WorkflowScores, {key: 'scores', workflowId: id}));
}
