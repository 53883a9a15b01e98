// socket.io: calls with an acknowledgement over a WebSocket, or (VARIANT=polling) idle long polls.
const { io } = require('socket.io-client');
const { url, variant, say, each, run } = require('./workers');

const connect = () => io(url, { transports: [variant || 'websocket'], forceNew: true });

if (variant === 'polling') each((worker) => connect().on('hello', (name) => say('ok', `${worker}-0`, name)));
else run(connect, (socket, id) => socket.timeout(30000).emitWithAck('work', id));
