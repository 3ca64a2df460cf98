// What scorers and people have made of a workflow's results, and of one run's.

import {get, path, withQuery} from '../api.js';
import {useLoad} from '../hooks.js';
import {isNumber} from '../json.js';
import {alert, panel, runLink, table} from '../parts.js';
import {count, visible} from '../text.js';

const {h, Fragment} = preact;

/** @param {number} share */
const percent = (share) => Math.round(100 * share);

/**
 * @param {number | null | undefined} rate
 * @param {Api.Interval | null | undefined} interval
 */
function withInterval(rate, interval) {
  if (!interval || !isNumber(rate)) return '–';
  return `${percent(Number(rate))}% (${percent(interval.low)} to ${percent(interval.high)})`;
}

/** @param {Api.ScorerSums} sums */
const kappaOf = ({agreement}) => (isNumber(agreement?.kappa) ? Number(agreement?.kappa).toFixed(2) : '–');

/** @param {Api.ScorerSums} sums */
function disagreements({agreement}) {
  if (!agreement) return '–';
  return `${count(agreement.passed_but_bad)} passed but bad, ${count(agreement.failed_but_good)} failed but good`;
}

/** @param {{workflowId: string}} props */
export function WorkflowScores({workflowId}) {
  /** @type {Loaded<{versions: Api.VersionScores[]}>} */
  const loaded = useLoad((signal) => get(path`v1/workflows/${workflowId}/scores`, {since: '30d'}, signal), []);
  const versions = loaded.data?.versions ?? [];
  const rows = versions.flatMap(({version, scorers}) => scorers.map((sums) => ({version, ...sums})));
  const queue = h('a', {href: withQuery('#/reviews', {workflow_id: workflowId})}, 'Review its runs');
  return h(Fragment, null,
    alert(loaded.error),
    rows.length > 0 && panel('Scores of the last 30 days', null, table(rows, [
      ['Version', ({version}) => version],
      ['Scorer', ({name}) => visible(name)],
      ['Scored', ({passed, failed}) => count(passed + failed), 'number'],
      ['Unscored', ({unscored}) => count(unscored), 'number only-wide'],
      ['Pass rate', ({pass_rate, interval}) => withInterval(pass_rate, interval)],
      ['Agrees with reviews', ({agreement}) => withInterval(agreement?.rate, agreement?.interval)],
      ['Kappa', kappaOf, 'number only-wide'],
      ['Disagreements', disagreements, 'muted only-wide'],
    ], {empty: ''})),
    versions.length > 0 && panel('Feedback and reviews', queue, table(versions, [
      ['Version', ({version}) => version],
      ['Feedback', ({feedback}) => `${count(feedback.good)} good, ${count(feedback.bad)} bad`],
      ['Reviews', ({reviews}) => `${count(reviews.good)} good, ${count(reviews.bad)} bad`],
      ['Awaiting review', ({reviews}) => count(reviews.awaited), 'number'],
    ], {empty: ''})));
}

/** @param {boolean | null} passed */
const verdictOf = (passed) => (passed === null ? 'unscored' : (passed ? 'passed' : 'failed'));

/**
 * It shows nothing without a ledger, which the rest of a run's page does not need.
 * @param {{runId: string}} props
 */
export function RunScores({runId}) {
  /** @type {Loaded<Api.RunScores>} */
  const {data} = useLoad((signal) => get(path`v1/runs/${runId}/scores`, {}, signal), [runId]);
  if (!data) return null;
  const said = (/** @type {string} */ kind, /** @type {Api.Feedback} */ {by, rating, comment}) =>
    ({from: by ? `${kind} by ${by}` : kind, verdict: rating, reason: comment});
  const rows = [
    ...data.scores.map(({scorer, passed, reason}) => ({from: scorer, verdict: verdictOf(passed), reason})),
    ...(data.review ? [said('Review', data.review)] : []),
    ...data.feedback.map((feedback) => said('Feedback', feedback)),
  ];
  return rows.length > 0 && panel('Scores', data.scoring_run_id && runLink(data.scoring_run_id), table(rows, [
    ['From', ({from}) => visible(from)],
    ['Verdict', ({verdict}) => verdict],
    ['Reason', ({reason}) => visible(reason), 'muted'],
  ], {empty: ''}));
}
