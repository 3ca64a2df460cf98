import {get, getText} from '../api.js';
import {useAction, useLoad, useTitle} from '../hooks.js';
import {alert, button, facts, field, Filters, note, panel, progress, saveAs, table, useSlice} from '../parts.js';
import {cost, count, counted, visible} from '../text.js';

const {h, Fragment} = preact;

const USUAL = {by: 'workflow', since: '30d'};
const GROUPINGS = ['workflow', 'workflow,version', 'workflow,step', 'root', 'model', 'tenant', 'day', 'tenant,day'];

/** @param {Api.UsageSums} sums */
const tokensOf = (sums) => sums.input_tokens + sums.output_tokens;

/** @param {number} amount */
const money = (amount) => cost({cost: amount, input_tokens: 0, output_tokens: 0});

/** @param {Query} filter */
async function download(filter) {
  saveAs('usage.csv', await getText('v1/usage', {...filter, format: 'csv'}));
}

/** @param {{usage: Api.UsageReport, tools: Children}} props */
function Sums({usage: {by, rows, total}, tools}) {
  const [someRows, pager] = useSlice(rows, 100);
  const sizeOf = total.cost > 0 ? (/** @type {Api.UsageSums} */ row) => row.cost : tokensOf;
  const largest = rows.reduce((most, row) => Math.max(most, sizeOf(row)), 0);
  /** @typedef {Api.UsageReport['rows'][number]} Row */
  /** @type {[string, (row: Row) => Children, string?][]} */
  const columns = by.map((name) => [name[0].toUpperCase() + name.slice(1), (row) => visible(String(row[name] ?? '–'))]);
  columns.push(
    ['Calls', (row) => count(row.calls), 'number'],
    ['Tokens in', (row) => count(row.input_tokens), 'number only-wide'],
    ['Tokens out', (row) => count(row.output_tokens), 'number only-wide'],
    ['Unknown calls', (row) => (row.unknown_calls ? count(row.unknown_calls) : '–'), 'number only-wide'],
    ['Cost', (row) => money(row.cost), 'number'],
    [total.cost > 0 ? 'Cost compared' : 'Tokens compared',
      (row) => h('progress', {'value': sizeOf(row), 'max': largest || 1, 'class': 'chart', 'aria-hidden': true}),
      'only-wide']);

  return h(Fragment, null,
    h('div', {class: 'panel body figures'},
      facts({Calls: count(total.calls), Tokens: count(tokensOf(total)), Cost: money(total.cost)})),
    total.unknown_calls > 0 && note(`Apart from these, ${counted(total.unknown_calls, 'call')} lost or under way: `
      + `at most ${count(total.unknown_tokens_at_most)} tokens, and a cost of ${money(total.unknown_cost_at_most)}.`),
    total.unpriced_calls > 0
      && note(`The cost leaves out ${counted(total.unpriced_calls, 'call')} to models without prices.`),
    panel('Sums', tools, table(someRows, columns, {empty: 'No call to a model matches.'}), pager));
}

/** @param {ViewProps} props */
export function Usage({query}) {
  useTitle('Usage');
  const {workflow_id, label, until} = query;
  const filter = {workflow_id, label, until, by: query.by || USUAL.by, since: query.since || USUAL.since};
  /** @type {Loaded<Api.UsageReport>} */
  const usage = useLoad((signal) => get('v1/usage', filter, signal), [JSON.stringify(query)]);
  const {act, isBusy, error} = useAction();
  const tools = button('Download CSV', () => act(() => download(filter)), {isOff: isBusy});

  return h(Fragment, null,
    h('h1', null, 'Usage'),
    h(Filters, {page: '/usage', query},
      field('By', h('input', {name: 'by', list: 'groupings', size: 18, placeholder: USUAL.by, autocomplete: 'off'})),
      h('datalist', {id: 'groupings'}, GROUPINGS.map((value) => h('option', {value}))),
      field('Label', h('input', {name: 'label', size: 16, placeholder: 'tenant=acme'})),
      field('Since', h('input', {name: 'since', size: 12, placeholder: USUAL.since})),
      field('Until', h('input', {name: 'until', size: 12, placeholder: 'now'}))),
    progress(usage),
    alert(error),
    usage.data && h(Sums, {usage: usage.data, tools}));
}
