// grpc-js: unary calls. With VARIANT=quiet each is followed by a subscription that never gets a message.
const { once } = require('node:events');
const { promisify } = require('node:util');
const { create, fromBinary, toBinary } = require('@bufbuild/protobuf');
const { StringValueSchema } = require('@bufbuild/protobuf/wkt');
const grpc = require('@grpc/grpc-js');
const { url, variant, say, run } = require('./workers');

const encode = (value) => Buffer.from(toBinary(StringValueSchema, create(StringValueSchema, { value })));
const decode = (bytes) => fromBinary(StringValueSchema, bytes).value;
const call = (client, id) => promisify(client.makeUnaryRequest).call(client, '/compat.App/Work', encode, decode, id);

async function subscribe(client, id) {
  say('ok', id, await call(client, id));
  try {
    await once(client.makeServerStreamRequest('/compat.App/Wait', encode, decode, '').resume(), 'end');
  } catch (error) {
    if (error.code !== grpc.status.UNAVAILABLE) throw error;
  }
}

run(
  () => new grpc.Client(new URL(url).host, grpc.credentials.createInsecure(), { 'grpc.use_local_subchannel_pool': 1 }),
  variant === 'quiet' ? subscribe : call,
);
