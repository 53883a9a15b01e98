// socket.io, on both transports. With VARIANT=heartbeats it pings every 2 s, where the default is 25 s.
const { Server } = require('socket.io');
const { name, variant, work, http1, listen } = require('./instance');

new Server(listen(http1()), variant === 'heartbeats' ? { pingInterval: 2000 } : {}).on('connection', (socket) => {
  socket.emit('hello', name);
  socket.on('work', async (id, answer) => answer(await work(id)));
});
