// ws. It answers every message but a note.
const { WebSocketServer } = require('ws');
const { ran, work, http1, listen } = require('./instance');

new WebSocketServer({ server: listen(http1()) }).on('connection', (socket) => {
  socket.on('error', console.error);
  socket.onmessage = async ({ data: id }) => (id.includes('note') ? ran(id) : socket.send(await work(id)));
});
