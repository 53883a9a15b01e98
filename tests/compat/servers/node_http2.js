// Node's http2. It answers an upload at once, and has run it only when the last byte has come.
const { once } = require('node:events');
const { page, ran, work, events, http2, listen } = require('./instance');

function upload(id, request) {
  let last = '';
  request.on('data', (data) => (last = data.toString())).on('end', () => last.endsWith('end') && ran(id));
  request.stream.respond({ ':status': 202 });
  request.stream.end('accepted');
}

listen(
  http2(async (request, response) => {
    const { pathname, searchParams } = new URL(request.url, 'http://app');
    if (pathname === '/upload') return upload(searchParams.get('id'), request);
    // curl 7.88 can hang if it has its whole answer before it has sent its body.
    await once(request.resume(), 'end');
    if (pathname === '/events') return events(request, response);
    response.end(pathname === '/work' ? await work(searchParams.get('id')) : page);
  }),
);
