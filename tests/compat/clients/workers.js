// The workers of every Node client.
const { setTimeout: sleep } = require('node:timers/promises');

const { URL: url, VARIANT: variant, WORKERS, PAUSE_MS, SHARED, EAGER } = process.env;
const say = (...words) => console.log(words.join(' ').replace(/\s+/g, ' '));

// For a library that keeps a subscription going by itself.
function each(start) {
  for (let worker = 0; worker < Number(WORKERS); worker++) start(worker);
}

// connect() makes a client, and call(client, id) resolves to the answer, if one is due.
function run(connect, call) {
  const shared = SHARED && connect();
  each(async (worker) => {
    const client = await (shared || connect(worker));
    for (let n = 0; ; n++) {
      const id = `${worker}-${n}`;
      try {
        const answer = await call(client, id);
        if (answer !== undefined) say('ok', id, answer);
      } catch (error) {
        say('failed', id, error.message ?? error.code, error.cause?.message ?? '');
        await sleep(250);
      }
      // An eager worker sends its next request the moment that it has read the long answer.
      if (Number(PAUSE_MS) && !(EAGER && n === 1)) await sleep(Number(PAUSE_MS));
    }
  });
}

// For a library that never fails a call when its socket closes. Only the long call needs more than 8 s.
const timeout = (id) => (id.endsWith('-1') ? 15000 : 8000);

// For a library that refuses a call while it reconnects.
async function until(isConnected) {
  while (!isConnected()) await sleep(50);
}

module.exports = { url, variant, say, sleep, timeout, until, each, run };
