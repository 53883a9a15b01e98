// Connect for Node, on HTTP/2 or (VARIANT=http1) HTTP/1.1.
const { connectNodeAdapter } = require('@connectrpc/connect-node');
const service = require('../service');
const { variant, work, ticks, http1, http2, listen } = require('./instance');

const methods = {
  work: async (request) => ({ value: await work(request.value) }),
  async *watch() {
    for await (const value of ticks()) yield { value };
  },
};
const handler = connectNodeAdapter({ routes: (router) => router.service(service, methods) });
listen(variant === 'http1' ? http1(handler) : http2(handler));
