// graphql-ws, with one mutation and one subscription. With VARIANT=compression it deflates messages.
const { buildSchema } = require('graphql');
const { useServer } = require('graphql-ws/use/ws');
const { WebSocketServer } = require('ws');
const { name, variant, work, ticks, http1, listen } = require('./instance');

const schema = buildSchema(`
  type Query { unused: Int }
  type Mutation { work(id: String!): String }
  type Subscription { tick: String }
`);
const roots = {
  mutation: { work: ({ id }) => work(id) },
  subscription: {
    async *tick() {
      for await (const tick of ticks()) yield { tick };
    },
  },
};
const perMessageDeflate = variant === 'compression' && { threshold: 0 };
const sockets = new WebSocketServer({ server: listen(http1()), perMessageDeflate });
useServer({ schema, roots, onConnect: () => ({ name }) }, sockets);
