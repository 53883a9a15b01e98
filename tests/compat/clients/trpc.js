// tRPC's wsLink: mutations on a socket that also carries a subscription.
const { createTRPCClient, createWSClient, wsLink } = require('@trpc/client');
const { WebSocket } = require('ws');
const { url, say, run } = require('./workers');

globalThis.WebSocket = WebSocket; // Node 20 has none of its own.

function connect(worker) {
  const client = createTRPCClient({ links: [wsLink({ client: createWSClient({ url: url.replace('http', 'ws') }) })] });
  client.tick.subscribe(undefined, { onError: (error) => say('failed', `${worker}-subscription`, error.message) });
  return client;
}

run(connect, (client, id) => client.work.mutate(id));
