// undici's fetch, on HTTP/1.1 or (VARIANT=http2) HTTP/2.
const { Client, H2CClient, fetch } = require('undici');
const { url, variant, run } = require('./workers');

run(
  () => (variant === 'http2' ? new H2CClient(url, { pipelining: 100 }) : new Client(url)),
  async (dispatcher, id) => {
    // undici sends a POST only when its connection is otherwise idle, so requests that overlap are GETs.
    const request = process.env.SHARED ? {} : { method: 'POST', body: 'x' };
    return (await fetch(`${url}/work?id=${id}`, { ...request, dispatcher })).text();
  },
);
