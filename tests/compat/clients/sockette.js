// sockette, which only listens. It reconnects by its own rules.
const Sockette = require('sockette');
const { url, say, each } = require('./workers');

globalThis.WebSocket = require('ws').WebSocket; // This library is written for browsers.

each((worker) => new Sockette(url.replace('http', 'ws'), { onmessage: ({ data }) => say('ok', `${worker}-0`, data) }));
setInterval(() => {}, 1000); // The process stays even if every client has given up.
