// graphql-ws, with one mutation and one subscription.
const { buildSchema } = require('graphql');
const { useServer } = require('graphql-ws/use/ws');
const { WebSocketServer } = require('ws');
const { work, ticks, http1, listen } = require('./instance');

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
useServer({ schema, roots }, new WebSocketServer({ server: listen(http1()) }));
