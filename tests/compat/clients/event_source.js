// The eventsource package, or (VARIANT=fetch) @microsoft/fetch-event-source. Each reconnects by its own rules.
const { url, variant, say, each } = require('./workers');

function subscribe(onmessage) {
  if (variant !== 'fetch') {
    const { EventSource } = require('eventsource');
    new EventSource(`${url}/events`).onmessage = onmessage;
    return;
  }
  // This library is written for browsers.
  globalThis.window = globalThis;
  globalThis.document = new EventTarget();
  require('@microsoft/fetch-event-source').fetchEventSource(`${url}/events`, { onmessage });
}

each((worker) => subscribe((event) => say('ok', `${worker}-0`, event.data)));
setInterval(() => {}, 1000); // The process stays even if every subscriber has given up.
