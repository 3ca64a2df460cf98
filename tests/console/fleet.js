// A real fleet from `quorate dev`, with a model and a tool that the tests control.

import assert from 'node:assert/strict';
import {execFile, spawn} from 'node:child_process';
import {EventEmitter, on, once} from 'node:events';
import {mkdir, mkdtemp, readdir, readFile, rm, writeFile} from 'node:fs/promises';
import {createServer} from 'node:http';
import {tmpdir} from 'node:os';
import {basename, join} from 'node:path';
import {text} from 'node:stream/consumers';
import {setTimeout} from 'node:timers/promises';
import {promisify} from 'node:util';

import {scriptedModel} from './scripted-model.js';

const BINARY = process.env.QUORATE_BINARY;

/** The task for which the model reports no tokens. */
const UNMETERED = 'Answer without usage';

/** The model's answers, by a word of the role's instructions. */
const ANSWERS = {
  'Assess the risk': {risk: 'low', summary: 'One index is added. No table is locked.'},
  'Vote on security': {vote: 'approve'},
  'Vote on reliability': {vote: 'approve'},
  'Vote on testing': {vote: 'reject'},
  'Write the release note': {note: 'Order search is faster.'},
  [UNMETERED]: {said: 'Done.'},
};

export async function listen(server) {
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return `127.0.0.1:${server.address().port}`;
}

/** For what the gateway lists, but sends no event about. */
export async function until(find) {
  const signal = AbortSignal.timeout(60_000);
  for (;;) {
    const found = await find();
    if (found) return found;
    await setTimeout(50, undefined, {signal});
  }
}

async function freeAddresses(count) {
  const servers = Array.from({length: count}, () => createServer());
  const addresses = await Promise.all(servers.map(listen));
  await Promise.all(servers.map((server) => once(server.close(), 'close')));
  return addresses;
}

/** Answers as a model at /v1, and with 500 elsewhere. `hold` keeps an answer back until the test releases it. */
function outsideWorld() {
  const held = new Map();
  const server = createServer(async (request, response) => {
    const body = await text(request);
    if (!request.url.startsWith('/v1/')) return response.writeHead(500).end();
    const task = Object.keys(ANSWERS).find((words) => body.includes(words));
    await held.get(task);
    return response.setHeader('Content-Type', 'application/json').end(JSON.stringify({
      choices: [{message: {role: 'assistant', content: JSON.stringify(ANSWERS[task])}, finish_reason: 'stop'}],
      usage: task === UNMETERED ? undefined : {prompt_tokens: 1200, completion_tokens: 80},
    }));
  });
  const hold = (task) => {
    let release;
    held.set(task, new Promise((resolve) => (release = resolve)));
    return release;
  };
  return {server, hold};
}

/** `moreSettings` is given the console's address, and returns more of `quorate.toml`. */
export async function startFleet(moreSettings = async () => '') {
  const folder = await mkdtemp(join(tmpdir(), 'quorate-console-'));
  const world = outsideWorld();
  const outside = await listen(world.server);
  const scripted = scriptedModel();
  const scriptedAddress = await listen(scripted.server);
  const [broker, gateway] = await freeAddresses(2);
  const url = `http://${gateway}/`;

  await mkdir(join(folder, 'contracts'));
  const contracts = await readdir(join(import.meta.dirname, 'contracts'));
  for (const name of contracts) {
    const contract = await readFile(join(import.meta.dirname, 'contracts', name), 'utf8');
    await writeFile(join(folder, 'contracts', name), contract.replaceAll('bank.test', outside));
  }
  await writeFile(join(folder, 'quorate.toml'), `
    [models.default]
    model = "openai-compatible/small"
    base_url = "http://${outside}/v1"
    input_price = 2.0
    output_price = 10.0

    [models.scripted]
    model = "openai-compatible/scripted"
    base_url = "http://${scriptedAddress}/v1"
    input_price = 2.0
    cached_input_price = 1.0
    output_price = 10.0

    ${await moreSettings(url)}
  `);

  const options = {
    cwd: folder,
    env: {
      PATH: process.env.PATH,
      USER: 'operator',
      QUORATE_NATS_URL: `nats://${broker}`,
      QUORATE_LISTEN: gateway,
      QUORATE_DATA_DIR: join(folder, 'data'),
    },
  };
  const stubs = join(import.meta.dirname, 'stubs.yaml');
  const dev = spawn(BINARY, ['dev', 'contracts', '--stubs', stubs], {...options, stdio: ['ignore', 'pipe', 'pipe']});
  const ended = once(dev, 'close');
  const output = new EventEmitter();
  let log = '';
  for (const stream of [dev.stdout, dev.stderr]) {
    stream.on('data', (chunk) => output.emit('grew', (log += chunk)));
  }
  ended.then(() => output.listenerCount('error') && output.emit('error', new Error('`quorate dev` has ended')));

  const fleet = {
    url,
    folder,
    hold: world.hold,
    nextCall: scripted.nextCall,
    key: undefined,

    /** A string is sent as it is, so that it may hold numbers that JavaScript cannot. */
    async call(method, path, body, key = fleet.key) {
      const response = await fetch(url + path, {
        method,
        headers: {'Content-Type': 'application/json', ...(key && {Authorization: `Bearer ${key}`})},
        body: typeof body === 'string' ? body : JSON.stringify(body),
      });
      assert.ok(response.ok, `${method} ${path}: ${response.status} ${await response.clone().text()}`);
      return response.status === 204 ? undefined : response.json();
    },

    start: async (workflow, input, query = '') =>
      (await fleet.call('POST', `v1/workflows/${workflow}/runs?${query}`, input)).run_id,
    finish: (workflow, input, query = '') => fleet.start(workflow, input, `wait=true&${query}`),
    outcome: (id) => fleet.call('GET', `v1/runs/${id}/outcome?wait=true`),

    /** Waits until a run has a request of this kind open, other than the one with the id `past`. */
    waitOf: (kind, id, past) => until(async () => {
      const page = await fleet.call('GET', `v1/${kind}s?run_id=${id}`);
      return page[`${kind}s`].find((wait) => wait.id !== past);
    }),

    /** A frozen gateway keeps its connections, and answers nothing. */
    freeze: () => dev.kill('SIGSTOP'),
    thaw: () => dev.kill('SIGCONT'),

    async createKey(owner, scopes, group) {
      const command = ['keys', 'create', owner, '--scope', scopes, '--json', ...(group ? ['--group', group] : [])];
      const {stdout} = await promisify(execFile)(BINARY, command, options);
      return JSON.parse(stdout).key;
    },

    async stop() {
      world.server.close().closeAllConnections();
      scripted.server.close().closeAllConnections();
      dev.kill();
      await ended;
      await rm(folder, {recursive: true, force: true});
    },
  };

  try {
    for await (const [said] of on(output, 'grew', {signal: AbortSignal.timeout(30_000)})) {
      if (contracts.every((name) => said.includes(`${basename(name, '.yaml')} 0.0.0: deployed`))) break;
    }
  } catch (cause) {
    await fleet.stop();
    throw new Error(`The fleet did not start:\n${log}`, {cause});
  }
  return fleet;
}
