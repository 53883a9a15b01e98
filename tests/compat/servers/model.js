// Stands in for a model's API: it answers a POST with an event for each token, and then [DONE].
const { json } = require('node:stream/consumers');
const { work, feed, http1, listen } = require('./instance');

listen(
  http1(async (request, response) => {
    const { messages } = await json(request);
    const event = (content, reason = null) => {
      const choices = [{ index: 0, delta: { content }, finish_reason: reason }];
      return `data: ${JSON.stringify({ object: 'chat.completion.chunk', choices })}\n\n`;
    };
    response.writeHead(200, { 'content-type': 'text/event-stream' });
    feed(response, () => response.writableEnded || response.write(event(' ')), 200);
    response.end(`${event(await work(messages[0].content), 'stop')}data: [DONE]\n\n`);
  }),
);
