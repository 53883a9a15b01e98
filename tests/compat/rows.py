"""The redeploys. Each client, server and front is in a row that would show the fault that it is known for."""

import signal
from dataclasses import replace

from tests.compat.model import Client, Control, Front, KnownLoss, Load, Row, Server, Tls

GO_1 = Client("Go, HTTP/1.1", "go_http.go")
GO_2 = Client("Go, HTTP/2", "go_http.go", "http2", http2=True)
JAVA_1 = Client("Java, HTTP/1.1", "JavaHttp.java")
JAVA_2 = Client("Java, HTTP/2", "JavaHttp.java", http2=True)
UNDICI_1 = Client("undici, HTTP/1.1", "undici.js")
UNDICI_2 = Client("undici, HTTP/2", "undici.js", "http2", http2=True)
NODE_2 = Client("Node's http2", "node_http2.js", http2=True)
NODE_UPLOAD = replace(NODE_2, variant="upload")
HTTPX_1 = Client("httpx, HTTP/1.1", "httpx_client.py")
HTTPX_2 = Client("httpx, HTTP/2", "httpx_client.py", "http2", http2=True)
CURL_1 = Client("curl, HTTP/1.1", "curl.py", needs="curl")
CURL_2 = Client("curl, HTTP/2", "curl.py", http2=True, needs="curl")
CHROMIUM_1 = Client("Chromium, HTTP/1.1", "chromium.py", needs="chromium")
CHROMIUM_2 = Client("Chromium, HTTP/2", "chromium.py", http2=True, needs="chromium")
GRPCIO = Client("grpcio", "grpcio_client.py", http2=True)
GRPCIO_STREAM = replace(GRPCIO, variant="stream")
GRPC_JS = Client("grpc-js", "grpc_js.js", http2=True)
GRPC_JS_QUIET = replace(GRPC_JS, variant="quiet")
CONNECT = Client("Connect, HTTP/2", "connect.js", "unary", http2=True)
CONNECT_STREAM = replace(CONNECT, variant="stream")
GRPC_WEB = Client("Connect, gRPC-Web", "connect.js", "grpc-web")
NO_HEADER_TABLE = Client("Connect, gRPC with no HPACK table", "connect.js", "no-header-table", http2=True)
WS = Client("ws", "websocket.js")
WS_NOTES = Client("ws, with one-way messages", "websocket.js", "notes")
GRAPHQL = Client("graphql-ws", "graphql_ws.js")
GRAPHQL_SUBSCRIBED = Client("graphql-ws, with a subscription", "graphql_ws.js", "subscribed")
GRAPHQL_IDLE = replace(GRAPHQL, variant="idle")
TRPC = Client("tRPC, with a subscription", "trpc.js")
JSON_RPC = Client("rpc-websockets, with a feed", "json_rpc.js")
PHOENIX = Client("Phoenix, with a feed", "phoenix.js")
PHOENIX_IDLE = Client("Phoenix", "phoenix.js", "idle")
SIGNALR = Client("SignalR, with a feed", "signalr.js")
SIGNALR_STREAM = Client("SignalR, answers as streams", "signalr.js", "stream")
SOCKETTE = Client("sockette", "sockette.js")
OPENAI = Client("openai, streamed answers", "openai.js")
KUBERNETES = Client("Kubernetes' Python client", "kubernetes_watch.py")
SOCKET_IO = Client("socket.io, WebSocket", "socket_io.js")
SOCKET_IO_IDLE = replace(SOCKET_IO, variant="idle")
SOCKET_IO_POLLING = Client("socket.io, polling", "socket_io.js", "polling")
EVENTSOURCE = Client("eventsource", "event_source.js")
FETCH_EVENT_SOURCE = Client("fetch-event-source", "event_source.js", "fetch")
MCP_SSE = Client("MCP, HTTP with SSE", "mcp.js", "sse")
MCP = Client("MCP, Streamable HTTP", "mcp.js")

GUNICORN = Server("gunicorn", "gunicorn_server.py", sudden_signal=signal.SIGALRM)
UVICORN = Server("uvicorn", "uvicorn_server.py")
NGINX = Server("nginx", "nginx.py", "", signal.SIGQUIT, signal.SIGTERM, needs="nginx")
GRPCIO_APP = Server("grpcio", "grpcio_server.py")
EXPRESS = Server("Express", "express.js")
EXPRESS_GZIP = Server("Express with compression", "express.js", "compression")
EXPRESS_IDS = Server("Express with event ids", "express.js", "ids")
NODE_APP = Server("Node's http2", "node_http2.js")
CONNECT_APP = Server("Connect", "connect.js")
CONNECT_APP_1 = replace(CONNECT_APP, variant="http1")
WS_APP = Server("ws", "websocket.js")
WS_FEED = replace(WS_APP, variant="feed")
GRAPHQL_APP = Server("graphql-ws", "graphql_ws.js")
GRAPHQL_DEFLATE = Server("graphql-ws with compression", "graphql_ws.js", "compression")
SOCKET_IO_APP = Server("socket.io", "socket_io.js")
SOCKET_IO_PINGING = replace(SOCKET_IO_APP, variant="heartbeats")
TRPC_APP = Server("tRPC", "trpc.js")
JSON_RPC_APP = Server("rpc-websockets", "json_rpc.js")
PHOENIX_APP = Server("Ours, with Phoenix's messages", "phoenix.js")
PHOENIX_QUIET = replace(PHOENIX_APP, variant="no-feed")
SIGNALR_APP = Server("ASP.NET Core", "SignalR.cs")
MODEL_APP = Server("Ours, with OpenAI's events", "model.js")
WATCH_APP = Server("Ours, with JSON lines", "watch.js")
MCP_APP = Server("MCP with sessions", "mcp.js")
MCP_STATELESS = Server("MCP without sessions", "mcp.js", "stateless")

BUSY = Load("back to back", work_ms=400, pause_ms=0, stagger_ms=80)
OVERLAPPING = replace(BUSY, title="overlapping", shared=True)
# Node refuses a call that it starts in the instant that a GOAWAY arrives, whoever sends that. In these two
# loads the GOAWAY finds every worker early in a call.
SLOW_BUSY = Load("0.8 s calls back to back", work_ms=800, pause_ms=0)
LONG_BUSY = replace(BUSY, title="a 9 s call, then back to back", long_ms=9000)
PAUSED = Load("with pauses", work_ms=40)
# A call that a client sends in the instant that a WebSocket's Close arrives is lost, whoever sends that.
# The long call is open when shedding begins, so the Close follows its answer, early in a pause.
CALLS = Load("a 9 s call, then 2 s calls", long_ms=9000, work_ms=2000, pause_ms=1000, stagger_ms=600)
LONG_CALLS = replace(CALLS, title="a 12 s call, then 2 s calls", long_ms=12000)
UPLOAD = replace(CALLS, title="a 9 s upload, then 2 s calls")
# An app's own shutdown can close a connection just as a request arrives. In these two loads each hand-over,
# and the end of the delay, is more than a second away from the start of any call.
RELAYED = Load("a 9 s call, then 6 s calls", long_ms=9000, work_ms=6000, pause_ms=2000, lead=2.5)
RELAYED_LONG = replace(RELAYED, title="a 16.5 s call, then 6 s calls", long_ms=16500)
DOWNLOAD = Load("a 3 MB answer", workers=2, long_bytes=3_000_000)
EAGER_DOWNLOAD = replace(DOWNLOAD, title="a 3 MB answer, then a POST", eager=True)
STREAM = Load("a stream")
# The agent takes a stream for endless once it is older than DRAIN_TIMEOUT.
OLD_STREAM = Load("a stream, 16 s old", lead=16)
WATCH = Load("a watch, 21 s old", lead=21)
QUIET_STREAM = Load("a silent stream")
PAGE = replace(BUSY, title="fetch and EventSource", lead=OLD_STREAM.lead)
TOOL_CALLS = Load("with short pauses", work_ms=40, pause_ms=200)
IDLE = Load("idle")
HEARTBEATS = Load("300 idle, with heartbeats", workers=300)
READERS = Load("300 readers", workers=300)

FAILS_ON_GOAWAY = KnownLoss(
    "the client fails its open requests on any GOAWAY, and this load never pauses. Each worker loses one "
    "call, as under the delay.",
    failed=5,
    is_visible=True,
)
MCP_SESSION = KnownLoss(
    "an MCP session lives in one instance. Each worker loses one call, as under the delay.", failed=5
)
UNPARSED_AND_SUDDEN = KnownLoss(
    "the agent has no certificate and so no goodbye, the app has none either, and the client never pauses. "
    "Each worker loses one call, as under the delay.",
    failed=5,
    is_visible=True,
)
FINAL_1001 = KnownLoss(
    "the client takes the close code 1001 as final and never reconnects. It does after a delay, and after "
    "a 1012.",
    stranded=5,
)

ENOUGH = {"control": Control.IS_ENOUGH}
# `inject` sets a later deadline and an earlier hand-over. They matter wherever the agent may wait that long:
# for a stream, a long poll, a WebSocket of no known dialect, or a connection that it does not parse.
INJECT = {"also_injected": True}
# DRAIN_MIN_DELAY, DRAIN_QUIET and DRAIN_SPREAD add up to 11 s.
PROMPT = {"control": Control.NOT_RUN, "gone_within": 11}

_ROWS = [
    # HTTP/1.1
    Row("go-http1", GO_1, BUSY, GUNICORN),
    Row("java-http1", JAVA_1, BUSY, GUNICORN, graceful=True, **ENOUGH),
    Row("undici-http1", UNDICI_1, BUSY, EXPRESS),
    Row("undici-http1-graceful", UNDICI_1, BUSY, EXPRESS, graceful=True),
    Row("httpx-http1", HTTPX_1, BUSY, UVICORN, graceful=True, **ENOUGH),
    Row("curl-http1", CURL_1, BUSY, UVICORN),
    Row("chromium-http1", CHROMIUM_1, PAGE, EXPRESS, **INJECT),
    # HTTP/2
    Row("go-http2", GO_2, OVERLAPPING, NODE_APP),
    Row("java-http2-long", JAVA_2, CALLS, NODE_APP, tls=Tls.BALANCER),
    Row(
        "java-http2-overlapping", JAVA_2, OVERLAPPING, NODE_APP, tls=Tls.BALANCER, known_loss=FAILS_ON_GOAWAY
    ),
    Row("undici-http2", UNDICI_2, BUSY, NODE_APP, known_loss=FAILS_ON_GOAWAY),
    Row("undici-http2-long", UNDICI_2, CALLS, NODE_APP),
    Row("undici-http2-overlapping", UNDICI_2, OVERLAPPING, NODE_APP, known_loss=FAILS_ON_GOAWAY),
    Row("httpx-http2-long", HTTPX_2, CALLS, NODE_APP),
    Row("httpx-http2-paused", HTTPX_2, PAUSED, NODE_APP),
    Row("httpx-http2-overlapping", HTTPX_2, OVERLAPPING, NODE_APP),
    Row("node-http2", NODE_2, SLOW_BUSY, NODE_APP),
    Row("node-http2-upload", NODE_UPLOAD, UPLOAD, NODE_APP),
    Row("curl-http2", CURL_2, CALLS, NODE_APP, tls=Tls.BALANCER),
    Row("chromium-http2", CHROMIUM_2, PAGE, NODE_APP, tls=Tls.BALANCER, **INJECT),
    # gRPC and Connect
    Row("grpcio", GRPCIO, BUSY, GRPCIO_APP, graceful=True, **ENOUGH),
    Row(
        "grpcio-stream",
        GRPCIO_STREAM,
        OLD_STREAM,
        GRPCIO_APP,
        advice={"STREAM_GRACE": "auto"},
        **ENOUGH,
        **INJECT,
    ),
    Row("grpc-js", GRPC_JS, OVERLAPPING, GRPCIO_APP),
    Row("grpc-js-silent", GRPC_JS_QUIET, QUIET_STREAM, GRPCIO_APP, front=Front.PACKETS, **ENOUGH, **INJECT),
    Row("connect", CONNECT, LONG_BUSY, CONNECT_APP),
    Row("connect-stream", CONNECT_STREAM, STREAM, CONNECT_APP, **INJECT),
    Row("connect-grpc-web", GRPC_WEB, STREAM, CONNECT_APP_1, **INJECT),
    Row("connect-hpack", NO_HEADER_TABLE, STREAM, GRPCIO_APP, **INJECT),
    # WebSockets
    Row("graphql-ws", GRAPHQL, CALLS, GRAPHQL_APP),
    Row("graphql-ws-long", GRAPHQL_SUBSCRIBED, LONG_CALLS, GRAPHQL_DEFLATE),
    Row("graphql-ws-subscribed", GRAPHQL_SUBSCRIBED, CALLS, GRAPHQL_APP),
    Row("socket.io-websocket", SOCKET_IO, CALLS, SOCKET_IO_APP),
    Row("trpc", TRPC, CALLS, TRPC_APP),
    Row("json-rpc", JSON_RPC, CALLS, JSON_RPC_APP),
    Row("phoenix", PHOENIX, CALLS, PHOENIX_APP),
    Row("signalr", SIGNALR, CALLS, SIGNALR_APP),
    Row("signalr-stream", SIGNALR_STREAM, LONG_CALLS, SIGNALR_APP),
    Row(
        "sockette", SOCKETTE, IDLE, WS_FEED, known_loss=FINAL_1001, advice={"WS_CLOSE_CODE": "1012"}, **ENOUGH
    ),
    # Event streams, other streamed responses and long polls
    Row(
        "socket.io-polling",
        SOCKET_IO_POLLING,
        IDLE,
        SOCKET_IO_APP,
        advice={"LONG_POLL_PATHS": "/socket.io/", "STREAM_GRACE": "0"},
        **ENOUGH,
        **INJECT,
    ),
    Row("eventsource", EVENTSOURCE, OLD_STREAM, EXPRESS_GZIP, **ENOUGH, **INJECT),
    Row("fetch-event-source", FETCH_EVENT_SOURCE, OLD_STREAM, EXPRESS, **ENOUGH, **INJECT),
    Row("openai", OPENAI, LONG_CALLS, MODEL_APP, **INJECT),
    Row("kubernetes-watch", KUBERNETES, WATCH, WATCH_APP, graceful=True, **ENOUGH, **INJECT),
    Row("mcp-sse", MCP_SSE, TOOL_CALLS, MCP_APP, known_loss=MCP_SESSION, **INJECT),
    Row("mcp-sessions", MCP, PAUSED, MCP_APP, known_loss=MCP_SESSION, **INJECT),
    Row("mcp-stateless", MCP, BUSY, MCP_STATELESS),
    # Clients with nothing under way, for which the agent must not wait
    Row("idle-socket.io", SOCKET_IO_IDLE, HEARTBEATS, SOCKET_IO_PINGING, **PROMPT),
    Row("idle-graphql-ws", GRAPHQL_IDLE, HEARTBEATS, GRAPHQL_APP, **PROMPT),
    Row("idle-phoenix", PHOENIX_IDLE, HEARTBEATS, PHOENIX_QUIET, **PROMPT),
    Row("idle-eventsource", EVENTSOURCE, READERS, EXPRESS_IDS, **PROMPT),
    # Slow links and meshes
    Row("slow-http1", UNDICI_1, EAGER_DOWNLOAD, NGINX, front=Front.SLOW_LINK, **ENOUGH),
    Row("slow-http2", NODE_2, DOWNLOAD, NGINX, graceful=True, front=Front.SLOW_BALANCER, **ENOUGH),
    Row(
        "slow-websocket",
        WS_NOTES,
        DOWNLOAD,
        WS_APP,
        graceful=True,
        front=Front.SLOW_LINK,
        advice={"WS_HANDOVER": "true"},
        **ENOUGH,
        **INJECT,
    ),
    Row("envoy-tcp-http1", UNDICI_1, BUSY, EXPRESS, front=Front.ENVOY_TCP),
    Row("envoy-tcp-grpc", GRPCIO, BUSY, GRPCIO_APP, front=Front.ENVOY_TCP),
    Row("envoy-http-http1", HTTPX_1, BUSY, UVICORN, front=Front.ENVOY_HTTP, **ENOUGH),
    Row("envoy-http-grpc", GRPCIO_STREAM, STREAM, GRPCIO_APP, front=Front.ENVOY_HTTP, **INJECT),
    Row("envoy-http-websocket", GRAPHQL, CALLS, GRAPHQL_APP, front=Front.ENVOY_HTTP),
    # TLS that the agent only relays, and TLS that it terminates
    Row("tls-relayed", HTTPX_1, RELAYED, UVICORN, graceful=True, tls=Tls.APP, **ENOUGH, **INJECT),
    Row("tls-relayed-sudden", HTTPX_1, RELAYED_LONG, UVICORN, tls=Tls.APP, **INJECT),
    Row("tls-relayed-busy", GO_1, BUSY, EXPRESS, tls=Tls.APP, known_loss=UNPARSED_AND_SUDDEN, **INJECT),
    *(
        Row(f"tls-{name}-{app}", client, load, server, tls=tls, agent_terminates_tls=True)
        for name, client, load, server in [
            ("http1", GO_1, BUSY, EXPRESS),
            ("http2", GO_2, OVERLAPPING, NODE_APP),
            ("wss", WS, CALLS, WS_APP),
            ("grpc", GRPCIO, BUSY, GRPCIO_APP),
        ]
        for app, tls in [("cleartext", Tls.BALANCER), ("again", Tls.APP)]
    ),
]
ROWS = {row.name: row for row in _ROWS}
