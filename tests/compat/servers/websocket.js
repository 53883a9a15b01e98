// ws. It answers every message but a note. With VARIANT=feed it also sends its name twice a second.
// On SIGTERM it closes each socket properly.
const { WebSocketServer } = require('ws');
const { name, variant, ran, work, feed, http1, listen } = require('./instance');

new WebSocketServer({ server: listen(http1()) }).on('connection', (socket) => {
  socket.on('error', console.error);
  process.once('SIGTERM', () => socket.close(1001));
  if (variant === 'feed') feed(socket, () => socket.send(name));
  socket.onmessage = async ({ data: id }) => (id.includes('note') ? ran(id) : socket.send(await work(id)));
});
