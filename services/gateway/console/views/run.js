// One run, kept up to date while it is open.

import {Failure, get, getText, path, post, withQuery} from '../api.js';
import {useAction, useChange, useLoad, useScope, useTitle} from '../hooks.js';
import {
  alert, button, Confirm, errorLine, facts, field, panel, progress, runLink, saveAs, useDetails,
} from '../parts.js';
import {badge, needsPerson} from '../state.js';
import {cost, count, time, tokens, took, Value, visible} from '../text.js';
import {KINDS} from '../waits.js';
import {Conversation} from './conversation.js';
import {Decision} from './decision.js';
import {Graph} from './graph.js';
import {Live} from './live.js';
import {Replay} from './replay.js';
import {RunScores} from './scores.js';
import {Inspector, Tally} from './step.js';
import {EVENTS_PER_PAGE, Steps, STEPS_PER_PAGE, Timeline, Waiting} from './timeline.js';

const {h, Fragment} = preact;
const {useLayoutEffect, useMemo, useRef, useState} = preactHooks;

/** The most errors, votes and decisions that the page shows at once. */
const FEW = 3;

/** @typedef {import('../waits.js').Pending} Pending */
/** @typedef {{run: Api.Run, reached: Api.Steps, pending: Pending[]}} Snapshot */

/**
 * Only the first page of each list is loaded, so that a large run costs the browser no more than a small one.
 * @param {string} id
 * @param {AbortSignal} signal
 * @returns {Promise<Snapshot>}
 */
async function loadRun(id, signal) {
  const firstEvents = {format: 'quorate', timeline: EVENTS_PER_PAGE, timeline_offset: '0'};
  /** @type {Api.Run} */
  const run = await get(path`v1/runs/${id}`, firstEvents, signal);
  // The steps come second: a run that has ended is not loaded again, so they must be the final ones.
  /** @type {Api.Steps} */
  const reached = await get(path`v1/runs/${id}/steps`, {limit: STEPS_PER_PAGE}, signal);
  const awaited = KINDS.filter((kind) => reached.groups.some(({state}) => state === kind));
  const lists = await Promise.all(awaited.map(async (kind) => {
    const page = await get(`v1/${kind}s`, {run_id: id, limit: FEW}, signal);
    return page[`${kind}s`].map((/** @type {Api.Wait} */ wait) => ({kind, wait}));
  }));
  return {run, reached, pending: lists.flat()};
}

/**
 * The first few that were seen stay where they are, even once decided. The inbox has the rest.
 * @param {Snapshot & {onChange: () => void}} props
 */
function Decisions({run, reached, pending, onChange}) {
  const shown = useRef(/** @type {Map<string, Pending>} */ (new Map())).current;
  pending.forEach((it) => shown.size < 2 * FEW && shown.set(it.wait.id, it));
  const listed = new Map(pending.map(({wait}) => [wait.id, wait]));
  const open = reached.groups.filter(({state}) => needsPerson(state)).reduce((sum, group) => sum + group.count, 0);
  const others = open - pending.filter(({wait}) => shown.has(wait.id)).length;
  return h(Fragment, null,
    [...shown].map(([id, {kind}]) => h(Decision, {key: id, kind, id, listed: listed.get(id), onChange})),
    others > 0 && h('a', {href: withQuery('#/inbox', {search: run.run_id})}, `${count(others)} more in the inbox`));
}

/** @param {{run: Api.Run}} props */
function Turns({run}) {
  /** @type {Loaded<Api.Conversation>} */
  const loaded = useLoad((signal) => get(path`v1/runs/${run.run_id}/conversation`, {}, signal), []);
  useChange(run, loaded.reload);
  return panel('Conversation', null, progress(loaded),
    loaded.data && h(Conversation, {turns: loaded.data.turns, caller: 'Caller', currentRun: run.run_id}));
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

/** @param {{runId: string}} props */
function SaveAsCase({runId}) {
  const {act, isBusy, error} = useAction();
  const save = async () => saveAs(`${runId}.cases.jsonl`, `${await getText(path`v1/runs/${runId}/case`, {})}\n`);
  return h(Fragment, null, button('Save as a case', () => act(save), {isOff: isBusy}), alert(error));
}

/** @param {Snapshot & {onChange: () => void}} props */
function Heading({run, reached, onChange}) {
  const mayCancel = useScope('admin') && run.status === 'open';
  const {outcome} = run;
  const usage = outcome?.usage ?? reached.usage;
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
      outcome && h(SaveAsCase, {runId: run.run_id}),
      mayCancel && h(Confirm, {label: 'Cancel run', question: 'End this run and its children?', action: cancel},
        field('Reason (optional)', h('input', {name: 'reason', maxLength: 1000, autocomplete: 'off'})))),
    facts({
      'Run': h('span', {class: 'id'}, run.run_id),
      'Version': h('a', {href: withQuery(path`#/workflows/${run.workflow_id}`, {version: run.version})}, run.version),
      'Started': time(run.started_at),
      'By': run.initiator && visible(run.initiator),
      [outcome ? 'Took' : 'Open for']: run.status !== 'lost' && took(run.started_at, outcome?.timing.completed_at),
      'Tokens': tokens(usage),
      'Cost': cost(usage),
      'Correlation id': run.correlation_id !== run.run_id
        && h('a', {href: withQuery('#/runs', {correlation_id: run.correlation_id})}, visible(run.correlation_id)),
      'Priority': run.priority === 'urgent' && 'urgent',
      'Labels': Object.keys(run.labels).length > 0 && Object.entries(run.labels).map((pair) => pair.join('='))
        .map((label) => [h('a', {href: withQuery('#/runs', {label})}, visible(label)), ' ']),
      'Child of': run.parent && runLink(run.parent),
      'Replay of': run.replay_of && runLink(run.replay_of),
    }),
    errors.slice(0, FEW).map(errorLine),
    errors.length > FEW && h('details', null,
      h('summary', null, `All ${count(errors.length)} errors`), h(Value, {label: 'Errors', value: errors})));
}

/**
 * The rounds and items of each step and barrier, by their state.
 * @param {Api.Steps} reached
 */
function grouped({groups, barriers}) {
  const alike = Map.groupBy(barriers, ({step_id, state}) => `${step_id} ${state}`);
  const ofBarriers = [...alike.values()].map((all) => {
    const barrier = all[all.length - 1];
    return {...barrier, count: all.length, inherited_from: null, barrier};
  });
  return Map.groupBy([...groups, ...ofBarriers], ({step_id}) => step_id);
}

/** @param {Snapshot & {plan?: Api.Graph, initialStep: string, reload: () => void}} props */
function Page({plan, initialStep, reload, ...snapshot}) {
  const {run, reached} = snapshot;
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
  const groupsOf = useMemo(() => grouped(reached), [reached]);
  // A step that was chosen before the run reached it may turn out to have rounds or items.
  useLayoutEffect(() => {
    const name = groupsOf.get(chosen)?.[0].step;
    if (name) choose(name);
  }, [groupsOf, chosen]);

  const votes = reached.barriers.flatMap(({step, state, tally}) =>
    (tally ? [{step, tally, isOpen: state === 'open'}] : []));
  const hasFailed = !['open', 'success', 'partial'].includes(run.status);
  return h(Fragment, null,
    h(Heading, {...snapshot, onChange: reload}),
    plan && h(Graph, {plan, progress: {groupsOf, chosenId: chosen.split('@')[0], onChoose}}),
    h('div', {class: 'columns aside-first'},
      h('div', {class: 'stack'},
        h('div', details.props,
          chosen && h(Inspector, {runId: run.run_id, name: chosen, reached, choose, onClose: details.leave})),
        h(Decisions, {...snapshot, onChange: reload}),
        hasFailed && h(Recovery, {run}),
        run.outcome && h(RunScores, {runId: run.run_id}),
        panel('Run data', null, h('div', {class: 'body stack'},
          run.outcome && h(Value, {label: 'Result', value: run.outcome.result}),
          h(Value, {label: 'Input', value: run.input})))),
      h('div', {class: 'stack'},
        h(Live, {run, groups: reached.groups, onChange: reload, onChoose}),
        run.status === 'open' && h(Waiting, {waits: run.waiting_for, onChoose}),
        run.is_turn && h(Turns, {run}),
        h(Steps, {run, reached, chosen, onChoose}),
        votes.slice(0, FEW).map(({step, ...vote}) =>
          panel(votes.length > 1 ? step : 'Vote', null, h(Tally, vote))),
        votes.length > FEW && h('p', {class: 'muted'},
          `Choose a quorum in the graph to see the other ${count(votes.length - FEW)} votes.`),
        h(Timeline, {run, onChoose}))));
}

/** @param {ViewProps} props */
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
