// Connect for Node: unary calls, or a subscription that is renewed after "unavailable".
const { Code, createClient } = require('@connectrpc/connect');
const { createConnectTransport, createGrpcTransport, createGrpcWebTransport } = require('@connectrpc/connect-node');
const service = require('../service');
const { url: baseUrl, variant, say, run } = require('./workers');

const transports = {
  unary: () => createConnectTransport({ baseUrl, httpVersion: '2' }),
  stream: () => createConnectTransport({ baseUrl, httpVersion: '2' }),
  'grpc-web': () => createGrpcWebTransport({ baseUrl, httpVersion: '1.1' }),
  'no-header-table': () => createGrpcTransport({ baseUrl, nodeOptions: { settings: { headerTableSize: 0 } } }),
};

async function subscribe(client, id) {
  try {
    for await (const event of client.watch({})) say('ok', id, event.value);
  } catch (error) {
    if (error.code !== Code.Unavailable) throw error;
  }
}

const call = async (client, id) => (await client.work({ value: id })).value;
run(() => createClient(service, transports[variant]()), variant === 'unary' ? call : subscribe);
