// The MCP SDK, with one tool. Sessions live in this process, unless VARIANT=stateless does without them.
const { randomUUID } = require('node:crypto');
const { McpServer } = require('@modelcontextprotocol/sdk/server/mcp.js');
const { SSEServerTransport } = require('@modelcontextprotocol/sdk/server/sse.js');
const { StreamableHTTPServerTransport } = require('@modelcontextprotocol/sdk/server/streamableHttp.js');
const { z } = require('zod');
const { variant, work, http1, listen } = require('./instance');

const sessions = new Map();

async function attach(transport) {
  const server = new McpServer({ name: 'compat', version: '1' });
  const tool = async ({ id }) => ({ content: [{ type: 'text', text: await work(id) }] });
  server.registerTool('work', { inputSchema: { id: z.string() } }, tool);
  await server.connect(transport);
  return transport;
}

function streamable() {
  const transport = new StreamableHTTPServerTransport({
    sessionIdGenerator: variant === 'stateless' ? undefined : randomUUID,
    onsessioninitialized: (id) => sessions.set(id, transport),
  });
  return attach(transport);
}

listen(
  http1(async (request, response) => {
    const { pathname, searchParams } = new URL(request.url, 'http://app');
    if (pathname === '/sse') {
      const transport = new SSEServerTransport('/messages', response);
      sessions.set(transport.sessionId, transport);
      return attach(transport);
    }
    if (variant === 'stateless' && request.method !== 'POST') return response.writeHead(405).end();
    const id = searchParams.get('sessionId') ?? request.headers['mcp-session-id'];
    const transport = id ? sessions.get(id) : await streamable();
    if (!transport) return response.writeHead(404).end('no such session');
    return pathname === '/messages' ? transport.handlePostMessage(request, response) : transport.handleRequest(request, response);
  }),
);
