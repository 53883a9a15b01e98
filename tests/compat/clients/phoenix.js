// Phoenix's client: pushes that get a reply, or (VARIANT=idle) only a join. It sends a heartbeat every 2 s.
const { Socket } = require('phoenix');
const { WebSocket } = require('ws');
const { url, variant, say, timeout, each, run } = require('./workers');

function connect(worker) {
  const socket = new Socket(`${url.replace('http', 'ws')}/socket`, { transport: WebSocket, heartbeatIntervalMs: 2000 });
  socket.connect();
  const channel = socket.channel('room:1');
  channel.join().receive('ok', ({ name }) => variant === 'idle' && say('ok', `${worker}-0`, name));
  return channel;
}

const call = (channel, id) =>
  new Promise((resolve, reject) => {
    channel
      .push('work', { id }, timeout(id))
      .receive('ok', ({ name }) => resolve(name))
      .receive('timeout', () => reject(new Error('no reply')));
  });

if (variant === 'idle') each(connect);
else run(connect, call);
