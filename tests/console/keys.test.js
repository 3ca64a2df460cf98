// The console of a fleet that has keys.

import assert from 'node:assert/strict';
import {after, before, test} from 'node:test';

import {button, hasStatus, launch, link, openTab, region, shows} from './browser.js';
import {startFleet} from './fleet.js';

let fleet, browser;
before(async () => {
  fleet = await startFleet();
  fleet.key = await fleet.createKey('operator', 'admin');
  browser = await launch();
});
after(() => Promise.all([browser?.close(), fleet?.stop()]));

const open = (t, route) => openTab(t, browser, `${fleet.url}#${route}`);

async function signIn(page, key) {
  await page.getByLabel('API key').fill(key);
  await page.keyboard.press('Enter');
}

test('a key signs in, decides under its owner and follows the run, until it signs out', async (t) => {
  const key = await fleet.createKey('finance-team', 'read,approve');
  const id = await fleet.start('payout', {amount: 480});
  const page = await open(t, `/runs/${id}`);
  await page.getByLabel('API key').waitFor();
  assert.equal(await page.getByRole('alert').count(), 0);
  await signIn(page, 'not-a-key');
  await shows(page.getByRole('alert'), /^[A-Z_]+ .+/);

  const stream = page.waitForResponse(/\/events$/);
  await signIn(page, key);
  assert.equal((await stream).status(), 200);
  await page.reload();
  await button(page, 'Approve').waitFor();
  assert.equal(await page.getByLabel('Your name').count(), 0);
  assert.equal(await button(page, 'Cancel run…').count(), 0);
  await button(page, 'Approve').click();
  await shows(page.getByRole('article'), 'Approved by finance-team.');
  await hasStatus(page, 'success');
  assert.equal(await page.evaluate(() => localStorage.length + document.cookie.length), 0);

  await button(page, 'Sign out').click();
  await page.getByLabel('API key').waitFor();
  assert.equal(await page.evaluate(() => sessionStorage.length), 0);
});

test('a key that only reads is offered no action', async (t) => {
  const key = await fleet.createKey('auditor', 'read');
  await fleet.start('payout', {amount: 1});
  await fleet.finish('ship', {country: 'FR'});
  const page = await open(t, '/approvals');
  await signIn(page, key);
  await shows(page.getByRole('article'), 'Deciding needs the scope “approve”.');
  assert.equal(await button(page, 'Approve').count(), 0);
  await link(page, 'Dead letters').click();
  await shows(region(page, 'Dead letter'), 'Replaying needs the scope “admin”.');
  assert.equal(await button(page, 'Replay').count(), 0);
});

test('a key that only approves gets only the inbox', async (t) => {
  const key = await fleet.createKey('finance-team', 'approve');
  await fleet.start('payout', {amount: 2});
  const page = await open(t, '/');
  await signIn(page, key);
  await button(page, 'Reject').click();
  await shows(page.getByRole('status'), 'Rejected by finance-team.');
  assert.deepEqual(await page.getByRole('link').allTextContents(), ['Approvals']);
});
