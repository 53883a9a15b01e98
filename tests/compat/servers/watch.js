// Stands in for a watch of Kubernetes' API: endless lines of JSON, which it ends properly on SIGTERM.
const { name, feed, http1, listen } = require('./instance');

const server = http1((request, response) => {
  const object = () => ({ kind: 'Thing', metadata: { name, resourceVersion: String(Date.now()) } });
  response.writeHead(200, { 'content-type': 'application/json' });
  feed(response, () => response.writableEnded || response.write(`${JSON.stringify({ type: 'MODIFIED', object: object() })}\n`));
  process.once('SIGTERM', () => response.end(() => request.socket.end()));
});
listen(server);
