// socket.io: calls with an acknowledgement over a WebSocket, or idle clients (VARIANT=idle, or polling).
const { io } = require('socket.io-client');
const { url, variant, say, each, run } = require('./workers');

const connect = () => io(url, { transports: [variant === 'polling' ? 'polling' : 'websocket'], forceNew: true });

if (variant) each((worker) => connect().on('hello', (name) => say('ok', `${worker}-0`, name)));
else run(connect, (socket, id) => socket.timeout(30000).emitWithAck('work', id));
