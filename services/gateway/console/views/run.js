// One run, kept up to date while it is open.

import {Failure, get, path, post, withQuery} from '../api.js';
import {useLoad, useScope, useTitle} from '../hooks.js';
import {alert, button, Confirm, errorLine, facts, field, note, panel, progress, runLink, useDetails} from '../parts.js';
import {badge} from '../state.js';
import {cost, count, time, tokens, took, Value, visible} from '../text.js';
import {Decision} from './decision.js';
import {Graph} from './graph.js';
import {Live} from './live.js';
import {Replay} from './replay.js';
import {BarrierDetails, StepDetails, Tally} from './step.js';
import {Steps, Timeline, Waiting} from './timeline.js';

const {h, Fragment} = preact;
const {useLayoutEffect, useMemo, useRef, useState} = preactHooks;

/** The most errors, votes and decisions that the page shows at once. */
const FEW = 3;

/** @typedef {import('./decision.js').Pending} Pending */
/** @typedef {{run: Api.Run, steps: Api.Step[], barriers: Api.Barrier[], pending: Pending[]}} Snapshot */

/**
 * @param {string} id
 * @param {AbortSignal} signal
 * @returns {Promise<Snapshot>}
 */
async function loadRun(id, signal) {
  const loadSteps = () => get(path`v1/runs/${id}/steps`, {}, signal);
  /** @type {[Api.Run, {status: string}]} */
  const [run, reached] = await Promise.all([get(path`v1/runs/${id}`, {format: 'quorate'}, signal), loadSteps()]);
  // A run that has ended is not loaded again, so its steps must be the final ones.
  const isBehind = reached.status === 'open' && run.status !== 'open';
  /** @type {(kind: Pending['kind']) => Promise<Pending[]>} */
  const waits = async (kind) => {
    if (!run.waiting_for.some(({state}) => state === kind)) return [];
    const page = await get(`v1/${kind}s`, {run_id: id, limit: FEW}, signal);
    return page[`${kind}s`].map((/** @type {Api.Wait} */ wait) => ({kind, wait}));
  };
  const [{steps, barriers}, approvals, effects] =
    await Promise.all([isBehind ? loadSteps() : reached, waits('approval'), waits('effect')]);
  return {run, steps, barriers, pending: [...approvals, ...effects]};
}

/**
 * The first few that were seen stay where they are, even once decided. The inbox has the rest.
 * @param {Snapshot & {onDecided: () => void}} props
 */
function Decisions({run, pending, onDecided}) {
  const shown = useRef(/** @type {Map<string, Pending>} */ (new Map())).current;
  pending.forEach((it) => shown.size < 2 * FEW && shown.set(it.wait.id + it.wait.digest, it));
  const open = run.waiting_for.filter(({state}) => state === 'approval' || state === 'effect').map((it) => it.detail);
  const others = open.length - [...shown.values()].filter(({wait}) => open.includes(wait.id)).length;
  return h(Fragment, null,
    [...shown].map(([key, it]) => h(Decision, {key, ...it, isOpen: open.includes(it.wait.id), onDecided})),
    others > 0 && h('a', {href: withQuery('#/approvals', {run_id: run.run_id})}, `${count(others)} more in the inbox`));
}

/**
 * A failed run's dead letter or, once that is closed, its replays.
 * @param {{run: Api.Run}} props
 */
function Recovery({run}) {
  const looks = useRef(0);
  /** @type {Loaded<{letter?: Api.DeadLetter, replays?: Api.RunSummary[]}>} */
  const loaded = useLoad(async (signal) => {
    looks.current += 1;
    try {
      return {letter: await get(path`v1/dead-letters/${run.run_id}`, {}, signal)};
    } catch (thrown) {
      if (Failure.from(thrown).status !== 404) throw thrown;
    }
    /** @type {{runs: Api.RunSummary[]}} */
    const {runs} = await get('v1/runs', {correlation_id: run.correlation_id, since: run.started_at}, signal);
    return {replays: runs.filter(({replay_of}) => replay_of === run.run_id)};
    // A letter is stored a moment after its run has ended.
  }, [], (data) => !data?.letter && !data?.replays?.length && looks.current < 5 && 250 * 2 ** looks.current);
  const {letter, replays = []} = loaded.data ?? {};
  return h(Fragment, null,
    alert(loaded.error),
    letter && panel('Dead letter', null, h('div', {class: 'body'}, h(Replay, {letter, onClosed: loaded.reload}))),
    replays.length > 0 && panel('Replayed as', null, h('div', {class: 'body'},
      replays.map(({run_id}) => h('p', null, runLink(run_id))))));
}

/** @param {Snapshot & {onChange: () => void}} props */
function Heading({run, steps, onChange}) {
  const mayCancel = useScope('admin') && run.status === 'open';
  const {outcome} = run;
  const total = (/** @type {keyof Api.Usage} */ name) =>
    steps.reduce((sum, step) => sum + Number(step.usage[name] ?? 0), 0);
  const usage = outcome?.usage ?? {
    input_tokens: total('input_tokens'),
    output_tokens: total('output_tokens'),
    cost: total('cost') || undefined,
    calls_with_unknown_tokens: total('calls_with_unknown_tokens'),
  };
  const errors = outcome?.errors ?? [];
  const cancel = async (/** @type {Record<string, string>} */ {reason}) => {
    await post(path`v1/runs/${run.run_id}/cancel`, {reason: reason || undefined});
    onChange();
  };
  return h(Fragment, null,
    h('div', {class: 'title'},
      h('h1', null, run.workflow_id),
      h('span', {'role': 'status', 'aria-label': 'Status of the run'}, badge(run.status)),
      outcome?.stubbed && h('span', {class: 'tag'}, 'stubbed'),
      mayCancel && h(Confirm, {label: 'Cancel run', question: 'End this run and its children?', action: cancel},
        field('Reason (optional)', h('input', {name: 'reason', maxLength: 1000, autocomplete: 'off'})))),
    facts({
      'Run': h('span', {class: 'id'}, run.run_id),
      'Version': run.version,
      'Started': time(run.started_at),
      'By': run.initiator && visible(run.initiator),
      [outcome ? 'Took' : 'Open for']: run.status !== 'lost' && took(run.started_at, outcome?.timing.completed_at),
      'Tokens': tokens(usage),
      'Cost': cost(usage),
      'Correlation id': run.correlation_id !== run.run_id
        && h('a', {href: withQuery('#/runs', {correlation_id: run.correlation_id})}, visible(run.correlation_id)),
      'Child of': run.parent && runLink(run.parent),
      'Replay of': run.replay_of && runLink(run.replay_of),
    }),
    errors.slice(0, FEW).map(errorLine),
    errors.length > FEW && h('details', null,
      h('summary', null, `All ${count(errors.length)} errors`), h(Value, {label: 'Errors', value: errors})));
}

/** @param {Snapshot & {plan?: Api.Graph, initialStep: string, reload: () => void}} props */
function Page({plan, initialStep, reload, ...snapshot}) {
  const {run, steps, barriers} = snapshot;
  const [chosen, choose] = useState(initialStep);
  useLayoutEffect(() => choose(initialStep), [initialStep]);
  useLayoutEffect(() => {
    history.replaceState(null, '', withQuery(path`#/runs/${run.run_id}`, {step: chosen}));
  }, [chosen]);
  const details = useDetails(() => choose(''));
  const onChoose = (/** @type {string} */ name, /** @type {Event} */ event) => {
    choose(name);
    details.enter(event);
  };
  const instancesOf = useMemo(() => Map.groupBy([...steps, ...barriers], (it) => it.step_id), [steps, barriers]);

  const [chosenId] = chosen.split('@');
  const siblings = instancesOf.get(chosenId) ?? [];
  const instance = siblings.find(({step}) => step === chosen) ?? (chosen === chosenId ? siblings[0] : undefined);
  const place = instance ? siblings.indexOf(instance) : -1;
  const turn = (/** @type {string} */ label, /** @type {number} */ to) =>
    button(label, () => choose(siblings[to].step), {isOff: !siblings[to]});
  const inspector = () => h('section', {'class': 'panel', 'aria-label': 'Step details'},
    h('header', null,
      h('h2', null, visible(instance?.step ?? chosen)),
      h('div', {class: 'actions'},
        siblings.length > 1 && [turn('Previous', place - 1), turn('Next', place + 1)],
        button('Close', details.leave))),
    !instance && note('The run has not reached this step.'),
    instance && ('width' in instance
      ? h(BarrierDetails, {key: instance.step, barrier: instance})
      : h(StepDetails, {key: instance.step, runId: run.run_id, step: instance})));

  const votes = barriers.flatMap(({step, state, tally}) => (tally ? [{step, tally, isOpen: state === 'open'}] : []));
  const hasFailed = !['open', 'success', 'partial'].includes(run.status);
  return h(Fragment, null,
    h(Heading, {...snapshot, onChange: reload}),
    plan && h(Graph, {plan, instancesOf, chosenId, onChoose}),
    h('div', {class: 'columns aside-first'},
      h('div', {class: 'stack'},
        h('div', details.props, chosen && inspector()),
        h(Decisions, {...snapshot, onDecided: reload}),
        hasFailed && h(Recovery, {run}),
        panel('Run data', null, h('div', {class: 'body stack'},
          run.outcome && h(Value, {label: 'Result', value: run.outcome.result}),
          h(Value, {label: 'Input', value: run.input})))),
      h('div', {class: 'stack'},
        h(Live, {run, onChange: reload, onChoose}),
        run.status === 'open' && h(Waiting, {waits: run.waiting_for, onChoose}),
        h(Steps, {run, steps, chosen, onChoose}),
        votes.slice(0, FEW).map(({step, ...vote}) =>
          panel(votes.length > 1 ? step : 'Vote', null, h(Tally, vote))),
        votes.length > FEW && h('p', {class: 'muted'},
          `Choose a quorum in the graph to see the other ${count(votes.length - FEW)} votes.`),
        h(Timeline, {run, onChoose}))));
}

/** @param {ViewProps & {id: string}} props */
export function Run({id, query}) {
  // A pause, or a timer that has run out, changes what a run waits for without an event.
  const loaded = useLoad((signal) => loadRun(id, signal), [id], (data) => data?.run.status === 'open' && 5000);
  /** @type {Loaded<Api.Graph>} */
  const plan = useLoad((signal) => get(path`v1/runs/${id}/graph`, {}, signal), [id]);
  const run = loaded.data?.run;
  useTitle(run ? `${run.workflow_id}: ${run.status}` : 'Run');
  return h(Fragment, null,
    progress(loaded),
    run && alert(plan.error),
    // The page waits for the graph, which would otherwise push its buttons down.
    loaded.data && (plan.data || plan.error)
      && h(Page, {...loaded.data, plan: plan.data, initialStep: query.step ?? '', reload: loaded.reload}));
}
