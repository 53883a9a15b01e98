// What every Node server shares: the work, the events, and how it listens and stops.
const fs = require('node:fs');
const { setTimeout: sleep } = require('node:timers/promises');

const { NAME: name, VARIANT: variant, PORT, WORK_MS, LONG_MS, LONG_BYTES, STAGGER_MS, CERT, KEY } = process.env;
const tls = CERT && { cert: fs.readFileSync(CERT), key: fs.readFileSync(KEY) };
const page = fs.readFileSync(`${__dirname}/../clients/page.html`);
const ran = (id) => console.log('ran', id);

function duration(id) {
  const [worker, number] = id.split('-').map(Number);
  const usual = Number(WORK_MS);
  return [0, Number(LONG_MS) || usual, usual + worker * Number(STAGGER_MS)][number] ?? usual;
}

async function work(id) {
  ran(id);
  await sleep(duration(id));
  return ' '.repeat(id.endsWith('-1') ? Number(LONG_BYTES) : 0) + name;
}

// Sends a feed: once now, and then at this interval until the response or socket closes.
function feed(connection, send, interval = 500) {
  const timer = setInterval(send, interval);
  connection.on('close', () => clearInterval(timer));
  send();
}

async function* ticks() {
  for (;;) {
    yield name;
    await sleep(500);
  }
}

function events(request, response) {
  response.writeHead(200, { 'content-type': 'text/event-stream' });
  const send = () => {
    response.write(`${variant === 'ids' ? `id: ${Date.now()}\n` : ''}data: ${name}\n\n`);
    response.flush?.(); // Express's compression() holds events back until this is called.
  };
  feed(response, send, variant === 'ids' ? 2000 : 500);
}

const http1 = (handler) => (tls ? require('node:https').createServer(tls, handler) : require('node:http').createServer(handler));
const http2 = (handler) => require('node:http2')[tls ? 'createSecureServer' : 'createServer'](tls || {}, handler);

// SIGTERM stops the server gracefully. SIGHUP has no handler, and ends it at once.
function listen(server) {
  const sessions = new Set();
  server.on('session', (session) => sessions.add(session));
  process.on('SIGTERM', () => {
    server.close(() => process.exit());
    sessions.forEach((session) => session.close());
  });
  return server.listen(Number(PORT), '127.0.0.1');
}

module.exports = { name, variant, page, ran, work, feed, ticks, events, http1, http2, listen };
