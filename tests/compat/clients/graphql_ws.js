// graphql-ws: mutations on a kept socket. With VARIANT=subscribed a subscription shares that socket.
const { createClient } = require('graphql-ws');
const { WebSocket } = require('ws');
const { url, variant, say, run } = require('./workers');

function connect(worker) {
  const client = createClient({ url: url.replace('http', 'ws'), webSocketImpl: WebSocket, lazy: false });
  const error = (cause) => say('failed', `${worker}-subscription`, cause.message ?? cause.code);
  if (variant === 'subscribed') client.subscribe({ query: 'subscription { tick }' }, { next() {}, complete() {}, error });
  return client;
}

run(connect, async (client, id) => {
  for await (const { data } of client.iterate({ query: `mutation { work(id: "${id}") }` })) return data.work;
  throw new Error('no result');
});
