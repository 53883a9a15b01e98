// rpc-websockets: JSON-RPC 2.0 calls on a socket that also carries notifications.
const { Client } = require('rpc-websockets');
const { url, timeout, until, run } = require('./workers');

function connect() {
  // By default this library stays away after the code 1000 only.
  const client = new Client(url.replace('http', 'ws'));
  return client.on('open', () => client.subscribe('tick'));
}

run(connect, async (client, id) => {
  await until(() => client.ready);
  return client.call('work', [id], timeout(id));
});
