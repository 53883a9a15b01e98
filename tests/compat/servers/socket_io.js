// socket.io, on both transports.
const { Server } = require('socket.io');
const { name, work, http1, listen } = require('./instance');

new Server(listen(http1())).on('connection', (socket) => {
  socket.emit('hello', name);
  socket.on('work', async (id, answer) => answer(await work(id)));
});
