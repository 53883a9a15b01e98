// Express, with (VARIANT=compression) compressed responses or (VARIANT=ids) an id on each event.
const express = require('express');
const { variant, page, work, events, http1, listen } = require('./instance');

const app = express();
if (variant === 'compression') app.use(require('compression')());
app.all('/work', async (request, response) => response.send(await work(request.query.id)));
app.get('/events', events);
app.get('/page', (request, response) => response.type('html').send(page));
listen(http1(app));
