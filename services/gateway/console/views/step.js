// The details of one step or barrier.

import {get, path} from '../api.js';
import {useLoad} from '../hooks.js';
import {errorLine, facts, progress, runLink, table, useSlice} from '../parts.js';
import {badge} from '../state.js';
import {cost, count, time, tokens, took, Value, visible} from '../text.js';
import {ModelCalls, useTranscript} from './transcript.js';

const {h, Fragment} = preact;
const {useEffect, useRef} = preactHooks;

/** @param {unknown} vote */
const wordOf = (vote) => (typeof vote === 'string' ? vote : JSON.stringify(vote));

/** @param {{tally: Api.Tally, isOpen: boolean}} props */
export function Tally({tally: {required, decision, votes}, isOpen}) {
  const [someVotes, pager] = useSlice(votes, 10);
  /** @type {Map<string, number>} */
  const totals = new Map();
  for (const {vote, weight} of votes.filter((it) => it.vote !== null)) {
    const word = wordOf(vote).toLowerCase();
    totals.set(word, (totals.get(word) ?? 0) + Number(weight));
  }
  const max = votes.reduce((sum, {weight}) => sum + Number(weight), 0);
  const undecided = isOpen ? 'not yet' : 'none';
  return h(Fragment, null,
    h('div', {class: 'body tally'},
      facts({
        Decision: decision === null ? undecided : h('strong', null, visible(wordOf(decision))),
        Required: `${count(required)} of ${count(max)}`,
      }),
      h('ul', {'aria-label': 'Totals'}, [...totals].sort((one, other) => other[1] - one[1]).map(([word, value]) =>
        h('li', null, visible(word), ' ', h('strong', null, count(value)),
          h('progress', {value, max, 'aria-hidden': true}))))),
    table(someVotes, [
      ['Voter', ({voter}) => voter],
      ['Vote', ({vote}) => (vote === null
        ? h('span', {class: 'muted'}, isOpen ? 'no vote yet' : 'not counted')
        : visible(wordOf(vote)))],
      ['Weight', ({weight}) => count(weight), 'number'],
    ], {empty: 'There are no voters.'}),
    pager);
}

/** @param {{barrier: Api.Barrier}} props */
export function BarrierDetails({barrier: {state, arrived, width, tally}}) {
  return h(Fragment, null,
    h('div', {class: 'body'}, facts({State: badge(state), Branches: `${count(arrived)} of ${count(width)} arrived`})),
    tally && h(Tally, {tally, isOpen: state === 'open'}));
}

/** @param {Api.StepDetails['tool_calls'][number]} call */
const toolCall = (call) => h('details', null,
  h('summary', null, visible(call.tool), ' ', badge(call.state)),
  h('div', {class: 'stack'},
    h(Value, {label: 'Arguments', value: call.arguments}),
    call.state === 'done' && h(Value, {label: 'Reply', value: call.output}),
    call.error && errorLine(call.error)));

/** @param {{runId: string, step: Api.Step}} props */
export function StepDetails({runId, step}) {
  /** @type {Loaded<Api.StepDetails>} */
  const loaded = useLoad((signal) => get(path`v1/runs/${runId}/steps/${step.step}`, {}, signal), [runId, step.step]);
  const transcript = useTranscript(runId, step.step);
  // Each load of the run brings a new `step`. One that had ended before has nothing new.
  const known = useRef(step);
  useEffect(() => {
    if (known.current !== step && !known.current.ended_at) {
      loaded.reload();
      transcript.refresh();
    }
    known.current = step;
  }, [step]);
  const {data} = loaded;

  return h('div', {class: 'body stack'},
    facts({
      'State': badge(step.state),
      'Took': step.ended_at && took(step.reached_at, step.ended_at),
      'Model': step.stubbed ? 'a stub' : step.model && visible(step.model),
      'Tokens': tokens(step.usage),
      'Cost': cost(step.usage),
      'Left out of memory': step.exchanges_left_out > 0 && `${step.exchanges_left_out} of the earlier exchanges`,
      'Reached': time(step.reached_at),
      'Child run': step.child && runLink(step.child),
      'Inherited from': step.inherited_from && runLink(step.inherited_from),
    }),
    progress(loaded),
    data && h(Value, {label: 'Input', value: data.input}),
    data?.prompt && transcript.lacksPrompt && h(Value, {label: 'Prompt', value: data.prompt, isText: true}),
    data?.ended_at && h(Value, {label: 'Output', value: data.output}),
    data && h(ModelCalls, {transcript, step}),
    !!data?.tool_calls.length && h('div', null, h('h3', null, 'Tool calls'), data.tool_calls.map(toolCall)),
    step.policy.length > 0 && h('div', null, h('h3', null, 'Gates and approvers'), table(step.policy, [
      ['Decision', (it) => it.decision, 'tight'],
      ['By', (it) => visible(it.by)],
      ['Reason', (it) => visible(it.reason)],
    ], {empty: ''})),
    h('div', null, h('h3', null, 'Attempts'), table(step.attempts, [
      ['No.', (it) => it.attempt, 'tight'],
      ['Result', (it) => [badge(it.status), it.errors.slice(0, 10).map(errorLine)]],
      ['Ended after', (it) => took(step.reached_at, it.ended_at), 'number'],
      ['Tokens', (it) => tokens(it.usage), 'number'],
      ['Cost', (it) => cost(it.usage), 'number'],
    ], {empty: 'No attempt has ended.'})));
}
