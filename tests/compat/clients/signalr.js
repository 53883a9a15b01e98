// SignalR's client: invocations, or (VARIANT=stream) answers that come as a stream of items.
const { HttpTransportType, HubConnectionBuilder, HubConnectionState, LogLevel } = require('@microsoft/signalr');
const { url, variant, until, run } = require('./workers');

async function connect() {
  const hub = new HubConnectionBuilder()
    // Without sticky sessions, SignalR requires these two options.
    .withUrl(`${url}/hub`, { skipNegotiation: true, transport: HttpTransportType.WebSockets })
    .withAutomaticReconnect()
    .configureLogging(LogLevel.Warning)
    .build();
  hub.on('tick', () => {});
  await hub.start();
  return hub;
}

function lastItem(stream) {
  let last;
  return new Promise((resolve, error) => stream.subscribe({ next: (item) => (last = item), complete: () => resolve(last), error }));
}

run(connect, async (hub, id) => {
  await until(() => hub.state === HubConnectionState.Connected);
  return variant === 'stream' ? lastItem(hub.stream('WorkInParts', id)) : hub.invoke('Work', id);
});
