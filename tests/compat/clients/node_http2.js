// Node's http2, with a PING each second. With VARIANT=upload the long request sends its body for 9 s.
const http2 = require('node:http2');
const { finished } = require('node:stream/promises');
const { text } = require('node:stream/consumers');
const { url, variant, say, sleep, run } = require('./workers');

const WINDOW = 4 << 20;

function open() {
  const session = http2.connect(url, { settings: { initialWindowSize: WINDOW } });
  const pings = setInterval(() => session.destroyed || session.ping(() => {}), 1000);
  session.on('connect', () => session.setLocalWindowSize(WINDOW));
  // A session's error also reaches each of its requests, which report it.
  return session.on('error', () => {}).on('close', () => clearInterval(pings));
}

async function upload(session, id) {
  const request = session.request({ ':method': 'POST', ':path': `/upload?id=${id}` }).resume();
  const over = finished(request).catch(() => {});
  say('sent', id);
  for (let part = 0; part < 30 && request.writable; part++) {
    request.write(Buffer.alloc(1000));
    await sleep(300);
  }
  request.end('end');
  await over;
}

run(
  () => ({ session: open() }),
  (client, id) => {
    if (client.session.closed || client.session.destroyed) client.session = open();
    if (variant === 'upload' && id.endsWith('-1')) return upload(client.session, id);
    return text(client.session.request({ ':method': 'POST', ':path': `/work?id=${id}` }).end('x'));
  },
);
