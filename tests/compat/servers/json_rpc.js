// rpc-websockets, with one method and one event.
const { Server } = require('rpc-websockets');
const { name, work, http1, listen } = require('./instance');

const server = new Server({ server: listen(http1()) });
server.register('work', ([id]) => work(id));
server.event('tick');
setInterval(() => server.emit('tick', name), 500);
