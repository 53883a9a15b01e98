// Stands in for a Phoenix endpoint, with version 2 of its messages: [join ref, ref, topic, event, payload].
// It broadcasts to a channel that has been joined, unless VARIANT=no-feed.
const { WebSocketServer } = require('ws');
const { name, variant, work, feed, http1, listen } = require('./instance');

new WebSocketServer({ server: listen(http1()) }).on('connection', (socket) => {
  const send = (...message) => socket.send(JSON.stringify(message));
  socket.on('error', console.error).on('message', async (data) => {
    const [joinRef, ref, topic, event, payload] = JSON.parse(data);
    const response = event === 'heartbeat' ? {} : { name: event === 'work' ? await work(payload.id) : name };
    send(joinRef, ref, topic, 'phx_reply', { status: 'ok', response });
    if (event === 'phx_join' && variant !== 'no-feed') feed(socket, () => send(null, null, topic, 'tick', { name }));
  });
});
