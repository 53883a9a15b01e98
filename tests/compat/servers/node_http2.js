// Node's http2. It answers an upload at once, and has run it only when the last byte has come.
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
    request.resume();
    if (pathname === '/events') return events(request, response);
    response.end(pathname === '/work' ? await work(searchParams.get('id')) : page);
  }),
);
