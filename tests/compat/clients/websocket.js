// ws: one call at a time, on a socket that is opened again when it closes.
// With VARIANT=notes it also sends five messages a second that get no answer. After the long call it sends
// only those until the socket is closed, so that no call can cross the Close.
const { once } = require('node:events');
const { WebSocket } = require('ws');
const { url, variant, say, until, run } = require('./workers');

function connect(worker) {
  const client = {};
  let notes = 0;
  const note = () => {
    if (client.socket?.readyState !== WebSocket.OPEN) return;
    const id = `${worker}-note${notes++}`;
    client.socket.send(id);
    say('sent', id);
  };
  if (variant === 'notes') setInterval(note, 200);
  return client;
}

run(connect, async (client, id) => {
  if (variant === 'notes' && id.endsWith('-2')) await until(() => client.socket.readyState === WebSocket.CLOSED);
  if (client.socket?.readyState !== WebSocket.OPEN) {
    client.socket = new WebSocket(url.replace('http', 'ws')).on('error', () => {});
    await once(client.socket, 'open');
  }
  const { socket } = client;
  return new Promise((resolve, reject) => {
    socket.onmessage = (event) => resolve(event.data);
    socket.onclose = (event) => reject(new Error(`closed with ${event.code}`));
    socket.send(id);
  });
});
