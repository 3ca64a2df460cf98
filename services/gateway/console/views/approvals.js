// The inbox: approvals, and writes in doubt.

import {get} from '../api.js';
import {useLoad, useTitle} from '../hooks.js';
import {chooser, cursorPager, field, Filters, panel, progress, table, useDetails} from '../parts.js';
import {time} from '../text.js';
import {Decision} from './decision.js';

const {h, Fragment} = preact;
const {useLayoutEffect, useState} = preactHooks;

/** @typedef {import('./decision.js').Pending} Pending */

/** @param {ViewProps} props */
export function Approvals({query}) {
  useTitle('Approvals');
  const place = JSON.stringify(query);
  const filter = {workflow_id: query.workflow_id, run_id: query.run_id, limit: 15};
  /** @type {Loaded<[{approvals: Api.Wait[], next: string | null}, {effects: Api.Wait[], next: string | null}]>} */
  const inbox = useLoad((signal) => Promise.all([
    get('v1/approvals', {...filter, after: query.after}, signal),
    get('v1/effects', {...filter, after: query.effects_after}, signal),
  ]), [place], () => 2000);
  const [approvals, effects] = [inbox.data?.[0].approvals, inbox.data?.[1].effects];

  // The first is shown at once. After that, only the person changes what is shown.
  const [choice, choose] = useState(/** @type {Pending & {place: string} | null} */ (null));
  const chosen = choice?.place === place ? choice : null;
  useLayoutEffect(() => {
    const wait = approvals?.[0] ?? effects?.[0];
    choose(chosen ?? (wait ? {kind: approvals?.[0] ? 'approval' : 'effect', wait, place} : null));
  }, [inbox.data]);
  const details = useDetails();

  /**
   * @param {Pending['kind']} kind
   * @param {Api.Wait[]} waits
   * @param {string} empty
   */
  const list = (kind, waits, empty) => table(waits, [
    ['Step', (wait) => chooser(wait.step_id, (event) => {
      choose({kind, wait, place});
      details.enter(event);
    })],
    ['Workflow', (wait) => wait.workflow_id],
    ['Run', (wait) => `…${wait.run_id.slice(-8)}`, 'id muted'],
    ['Asked', (wait) => time(wait.requested_at), 'tight'],
  ], {key: (wait) => wait.id, current: chosen?.wait.id, empty});

  return h(Fragment, null,
    h('h1', null, 'Approvals'),
    h(Filters, {page: '/approvals', query}, field('Run id', h('input', {name: 'run_id', size: 30}))),
    progress(inbox),
    h('div', {class: 'columns'},
      h('div', {class: 'stack'},
        panel('Waiting for approval', null,
          approvals && list('approval', approvals, 'Nothing waits for approval.'),
          cursorPager('/approvals', query, inbox.data?.[0].next)),
        panel('Writes in doubt', null,
          effects && list('effect', effects, 'No write is in doubt.'),
          cursorPager('/approvals', query, inbox.data?.[1].next, 'effects_after'))),
      h('div', details.props, chosen && h(Decision, {
        key: chosen.wait.id + chosen.wait.digest,
        kind: chosen.kind,
        wait: chosen.wait,
        isOpen: [...approvals ?? [], ...effects ?? []].some(({id}) => id === chosen.wait.id),
        showsRun: true,
        onDecided: inbox.reload,
      }))));
}
