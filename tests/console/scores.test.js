// Reviews, scores, canaries and cases.

import assert from 'node:assert/strict';
import {text} from 'node:stream/consumers';
import {after, before, test} from 'node:test';

import {button, cells, hasCount, launch, link, openTab, region, rows, shows, valueOf} from './browser.js';
import {startFleet, until} from './fleet.js';

let fleet, browser;
before(async () => {
  fleet = await startFleet();
  browser = await launch();
});
after(() => Promise.all([browser?.close(), fleet?.stop()]));

const open = (t, route) => openTab(t, browser, `${fleet.url}#${route}`);

function echo(workflow_id, version) {
  const step = {step_type: 'deterministic', transform: 'schema-validate', settings: {schema: {type: 'object'}}};
  return {
    workflow_id,
    version,
    execution_pattern: {primary: 'sequential', steps: [step]},
    output_contract: {emitted_events: ['response_finalized'], review_sample_rate: 1},
    scoring: {sample_rate: 1, scorers: [{name: 'polite', contains: 'please'}]},
  };
}

test('sampled runs are reviewed one by one, and a scorer is compared with the reviews', async (t) => {
  await fleet.call('POST', 'v1/workflows?draft=true', echo('echo', '1.0.0'));
  const ids = [];
  for (const said of ['skipped', 'go away <b>please</b>', 'yes please']) ids.push(await fleet.finish('echo', {said}));
  await until(async () => (await fleet.call('GET', 'v1/workflows/echo/scores')).versions[0]?.scorers[0]?.passed === 2);

  const page = await open(t, '/reviews?workflow_id=echo');
  const review = region(page, 'To review');
  await shows(review, 'yes please');
  await button(review, 'Good').click();
  await shows(review, 'go away');
  assert.match(await valueOf(review, 'Result'), /<b>please<\/b>/);
  await review.getByLabel('Comment').fill('It is rude.');
  await button(review, 'Bad').click();
  await link(review, ids[0]).waitFor();
  await button(review, 'Skip').click();
  await page.getByText('That was the last one.').waitFor();

  await page.goto(`${fleet.url}#/workflows/echo`);
  await shows(rows(region(page, 'Scores of the last 30 days')), 'polite');
  assert.deepEqual(await cells(rows(region(page, 'Scores of the last 30 days'))),
    ['1.0.0', 'polite', '3', '0', '67% (21 to 94)', '50% (9 to 91)', '0.00', '1 passed but bad, 0 failed but good']);
  assert.deepEqual(await cells(rows(region(page, 'Feedback and reviews'))),
    ['1.0.0', '0 good, 0 bad', '1 good, 1 bad', '1']);

  await page.goto(`${fleet.url}#/runs/${ids[1]}`);
  await shows(rows(region(page, 'Scores')), /polite.*passed/);
  await shows(rows(region(page, 'Scores')), /Review.*bad.*It is rude/);
  const [download] = await Promise.all([page.waitForEvent('download'), button(page, 'Save as a case').click()]);
  assert.deepEqual(JSON.parse(await text(await download.createReadStream())).input, {said: 'go away <b>please</b>'});
});

test('a canary is compared with the current version, until it is withdrawn', async (t) => {
  await fleet.call('POST', 'v1/workflows?draft=true', echo('shared', '1.0.0'));
  await fleet.call('POST', 'v1/workflows?draft=true&canary=50', echo('shared', '1.1.0'));
  await Promise.all(Array.from({length: 10}, () => fleet.finish('shared', {said: 'now'})));
  const tallies = async () => {
    const {canary, current} = (await fleet.call('GET', 'v1/workflows/shared')).canary;
    return canary.scored + current.scored === 10 && [canary, current];
  };
  const counts = (await until(tallies)).map(({runs}) => String(runs));
  const page = await open(t, '/workflows/shared');
  const panel = region(page, 'Canary');
  await shows(panel, '1.1.0 gets 50%');
  await hasCount(rows(panel), 2);
  assert.deepEqual([(await cells(rows(panel).first()))[1], (await cells(rows(panel).last()))[1]], counts);
  await fleet.call('POST', 'v1/workflows/shared/rollback', {});
  await page.reload();
  await shows(panel, 'was withdrawn: it was rolled back');
});
