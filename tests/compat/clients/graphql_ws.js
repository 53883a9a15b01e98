// graphql-ws: mutations on a kept socket. With VARIANT=subscribed a subscription shares that socket.
// With VARIANT=idle it only sends a ping every 2 s.
const { createClient } = require('graphql-ws');
const { WebSocket } = require('ws');
const { url, variant, say, each, run } = require('./workers');

function connect(worker) {
  const keepAlive = variant === 'idle' ? 2000 : 0;
  const client = createClient({ url: url.replace('http', 'ws'), webSocketImpl: WebSocket, lazy: false, keepAlive });
  const error = (cause) => say('failed', `${worker}-subscription`, cause.message ?? cause.code);
  if (variant === 'subscribed') client.subscribe({ query: 'subscription { tick }' }, { next() {}, complete() {}, error });
  return client;
}

async function call(client, id) {
  for await (const { data } of client.iterate({ query: `mutation { work(id: "${id}") }` })) return data.work;
  throw new Error('no result');
}

if (variant === 'idle') each((worker) => connect(worker).on('connected', (_, { name }) => say('ok', `${worker}-0`, name)));
else run(connect, call);
