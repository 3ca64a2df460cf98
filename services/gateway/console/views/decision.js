// An approval or a write in doubt, and the form that decides it.

import {path, post} from '../api.js';
import {allows, Caller, useAction} from '../hooks.js';
import {alert, button, facts, field, runLink, submit, typedJson, valuesOf} from '../parts.js';
import {badge} from '../state.js';
import {time, Value, visible} from '../text.js';

const {h} = preact;
const {useContext, useLayoutEffect, useRef, useState} = preactHooks;

const NAME = 'quorate.name';

const KINDS = {
  approval: {
    resource: 'approvals',
    subject: 'What is being approved',
    data: 'Data to give with the approval',
    yes: {verb: 'approve', label: 'Approve', receipt: 'Approved'},
    no: {verb: 'reject', label: 'Reject', receipt: 'Rejected'},
  },
  effect: {
    resource: 'effects',
    subject: 'The write that may have been made',
    data: 'What the tool would have answered',
    yes: {verb: 'done', label: 'It was made', receipt: 'Marked as made'},
    no: {verb: 'not-done', label: 'It was not made, and may be sent again', receipt: 'Marked as not made'},
  },
};

/** @typedef {{kind: keyof typeof KINDS, wait: Api.Wait}} Pending */

/**
 * The JSON that goes with a yes. It is folded away unless there is a schema that it must fit.
 * @param {{label: string, schema?: object}} props
 */
function DataField({label, schema}) {
  const editor = h('textarea', {name: 'data', rows: 4, spellcheck: false, placeholder: 'JSON', 'aria-label': label});
  if (!schema) return h('details', null, h('summary', null, label), editor);
  return h('div', {class: 'stack'},
    h('p', null, 'If the write was made, the run goes on with its reply. Give one that fits this schema.'),
    h(Value, {label: 'Schema of the reply', value: schema}),
    field(label, editor));
}

/**
 * Its parent keys it by the wait's id and digest, and keeps it in place once the wait is over. So what is under the
 * pointer never turns into another request.
 * @param {Pending & {isOpen: boolean, showsRun?: boolean, onDecided: () => void}} props
 */
export function Decision({kind, wait, isOpen, showsRun = false, onDecided}) {
  const caller = useContext(Caller);
  const {resource, subject, data, yes, no} = KINDS[kind];
  const form = useRef(/** @type {HTMLFormElement | null} */ (null));
  const status = useRef(/** @type {HTMLParagraphElement | null} */ (null));
  const [receipt, setReceipt] = useState('');
  const {act, isBusy, error} = useAction();
  useLayoutEffect(() => {
    if (receipt) status.current?.focus();
  }, [receipt]);

  /** @param {typeof yes} choice */
  const decide = (choice) => act(async () => {
    const values = valuesOf(/** @type {HTMLFormElement} */ (form.current));
    const by = values.by?.trim() || undefined;
    const decided = await post(path`v1/${resource}/${wait.id}/${choice.verb}`, {
      digest: wait.digest,
      by,
      reason: values.reason || undefined,
      data: choice === yes && values.data?.trim() ? typedJson('data', values.data) : undefined,
    });
    if (by) sessionStorage.setItem(NAME, by);
    setReceipt(`${choice.receipt} by ${decided.by}.`);
    onDecided();
  });

  const isOff = isBusy || !isOpen;
  const name = sessionStorage.getItem(NAME) ?? caller.owner ?? '';
  // Enter in a field decides nothing: only a button does.
  const answerForm = () => h('form', {ref: form, class: 'stack', onSubmit: submit(() => {})},
    h('div', {class: 'fields'},
      !caller.has_key && field('Your name', h('input', {name: 'by', maxLength: 256, defaultValue: name})),
      field('Reason (optional)', h('input', {name: 'reason', maxLength: 1000, autocomplete: 'off'}))),
    wait.takes_data && h(DataField, {label: data, schema: wait.reply_schema}),
    alert(error),
    h('div', {class: 'actions'},
      button(yes.label, () => decide(yes), {isOff, kind: 'primary'}),
      button(no.label, () => decide(no), {isOff, kind: 'danger'})));

  const mayDecide = allows(caller, 'approve');
  return h('article', {class: 'panel', 'aria-label': `Decision on ${wait.step_id}`},
    h('header', null, h('h2', null, `${wait.workflow_id} · ${wait.step_id}`), isOpen && !receipt && badge(kind)),
    h('div', {class: 'body stack'},
      facts({'Why it is asked': wait.reason && h('p', {class: 'prose'}, visible(wait.reason))}),
      facts({
        'Run': showsRun && (allows(caller, 'read') ? runLink(wait.run_id) : wait.run_id),
        'Asked': time(wait.requested_at),
        'Deadline': wait.deadline && time(wait.deadline),
        'Who may decide': visible(wait.approvers.join(', ') || 'anyone'),
        'Except': wait.excluded && visible(wait.excluded),
      }),
      h(Value, {label: subject, value: wait.input, isWhole: true}),
      h('p', {class: 'muted digest'}, 'The answer counts only for the digest ', h('code', null, wait.digest)),
      mayDecide ? !receipt && answerForm() : h('p', {class: 'muted'}, 'Deciding needs the scope “approve”.'),
      h('p', {role: 'status', ref: status, tabIndex: -1},
        receipt ? visible(receipt) : !isOpen && !isBusy && 'This is no longer waiting for an answer.')));
}
