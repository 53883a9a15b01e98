// The MCP SDK's tool calls, over Streamable HTTP or (VARIANT=sse) the older transport, HTTP with SSE.
const { Client } = require('@modelcontextprotocol/sdk/client/index.js');
const { SSEClientTransport } = require('@modelcontextprotocol/sdk/client/sse.js');
const { StreamableHTTPClientTransport } = require('@modelcontextprotocol/sdk/client/streamableHttp.js');
const { Agent, fetch } = require('undici');
const { url, variant, sleep, run } = require('./workers');

async function open(dispatcher) {
  const session = new Client({ name: 'compat', version: '1' });
  const Transport = variant === 'sse' ? SSEClientTransport : StreamableHTTPClientTransport;
  const options = { fetch: (address, request) => fetch(address, { ...request, dispatcher }) };
  await session.connect(new Transport(new URL(variant === 'sse' ? '/sse' : '/mcp', url), options));
  return session;
}

run(
  () => ({ pool: new Agent() }),
  async (client, id) => {
    client.session ??= await open(client.pool);
    try {
      const result = await client.session.callTool({ name: 'work', arguments: { id } }, undefined, { timeout: 3000 });
      return result.content[0].text;
    } catch (error) {
      // Streamable HTTP leaves it to the caller to start a new session after a 404.
      if (error.code === 404) {
        await client.session.close();
        client.session = undefined;
      }
      // The older transport reconnects 3 s after its stream ends, and every call until then fails. With
      // this wait such a gap costs exactly one call, and a gap that is 1.5 s longer costs two.
      if (variant === 'sse') await sleep(4000);
      throw error;
    }
  },
);
