// tRPC over a WebSocket, with one mutation and one subscription.
const { initTRPC } = require('@trpc/server');
const { applyWSSHandler } = require('@trpc/server/adapters/ws');
const { WebSocketServer } = require('ws');
const { work, ticks, http1, listen } = require('./instance');

const { router, procedure } = initTRPC.create();
applyWSSHandler({
  wss: new WebSocketServer({ server: listen(http1()) }),
  router: router({
    work: procedure.input(String).mutation(({ input }) => work(input)),
    tick: procedure.subscription(ticks),
  }),
});
