"""The redeploys. Each client, server and front is in a row that would show the fault that it is known for."""

import signal
from dataclasses import replace

from tests.compat.model import Client, Front, Load, Row, Server, Tls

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
WS_NOTES = replace(WS, variant="notes")
GRAPHQL = Client("graphql-ws", "graphql_ws.js")
GRAPHQL_SUBSCRIBED = Client("graphql-ws, with a subscription", "graphql_ws.js", "subscribed")
SOCKET_IO = Client("socket.io, WebSocket", "socket_io.js")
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
NODE_APP = Server("Node's http2", "node_http2.js")
CONNECT_APP = Server("Connect", "connect.js")
CONNECT_APP_1 = replace(CONNECT_APP, variant="http1")
WS_APP = Server("ws", "websocket.js")
GRAPHQL_APP = Server("graphql-ws", "graphql_ws.js")
SOCKET_IO_APP = Server("socket.io", "socket_io.js")
MCP_APP = Server("MCP with sessions", "mcp.js")
MCP_STATELESS = Server("MCP without sessions", "mcp.js", "stateless")

BUSY = Load("back to back", work_ms=400, pause_ms=0)
OVERLAPPING = replace(BUSY, title="overlapping", shared=True)
RACING = replace(BUSY, title="10 back to back", workers=10, work_ms=800)
PAUSED = Load("with pauses", work_ms=40)
LONG = Load("a 9 s call", long_ms=9000)
VERY_LONG = Load("a 16.5 s call", long_ms=16500)
CALLS = Load("2 s calls", work_ms=2000, pause_ms=1000)
UPLOAD = Load("a 9 s upload")
DOWNLOAD = Load("a 3 MB answer", workers=2, long_bytes=3_000_000)
EAGER_DOWNLOAD = replace(DOWNLOAD, title="a 3 MB answer, then a POST", eager=True)
# A stream must be older than DRAIN_TIMEOUT for `auto` to take it for an endless one.
STREAM = Load("a stream", lead=16)
QUIET_STREAM = Load("a silent stream")
PAGE = replace(BUSY, title="fetch and EventSource", lead=STREAM.lead)
IDLE = Load("idle")

AUTO = {"STREAM_GRACE": "auto"}
ALL_AT_ONCE = {"STREAM_GRACE": "0", "SPREAD": "0", "QUIET": "100ms"}
PATIENT = {"WS_REPLY_WAIT": "10s"}
LATE = {"MIN_DELAY": "15s"}
UNREAD = "the agent does not read messages, so it cannot know that an answer is still due"
REFUSED = "a refused stream is safe to repeat, and the agent cannot know whether the client does"
NO_SESSION = "the session ends with the old instance, and calls fail at the new one"

_ROWS = [
    # HTTP/1.1
    Row("go-http1", GO_1, BUSY, GUNICORN),
    Row("java-http1", JAVA_1, BUSY, GUNICORN, graceful=True),
    Row("undici-http1", UNDICI_1, BUSY, EXPRESS),
    Row("undici-http1-graceful", UNDICI_1, BUSY, EXPRESS, graceful=True),
    Row("httpx-http1", HTTPX_1, BUSY, UVICORN, graceful=True),
    Row("curl-http1", CURL_1, BUSY, UVICORN),
    Row("chromium-http1", CHROMIUM_1, PAGE, EXPRESS, advice=AUTO),
    # HTTP/2
    Row("go-http2", GO_2, OVERLAPPING, NODE_APP),
    Row("java-http2-long", JAVA_2, LONG, NODE_APP, tls=Tls.BALANCER),
    Row("java-http2-overlapping", JAVA_2, OVERLAPPING, NODE_APP, tls=Tls.BALANCER),
    Row("undici-http2", UNDICI_2, BUSY, NODE_APP),
    Row("undici-http2-long", UNDICI_2, LONG, NODE_APP),
    Row("undici-http2-overlapping", UNDICI_2, OVERLAPPING, NODE_APP),
    Row("httpx-http2-long", HTTPX_2, LONG, NODE_APP),
    Row("httpx-http2-paused", HTTPX_2, PAUSED, NODE_APP),
    Row("httpx-http2-overlapping", HTTPX_2, OVERLAPPING, NODE_APP),
    Row("node-http2", NODE_2, RACING, NODE_APP, graceful=True, unseen=REFUSED, by_chance=2),
    Row("node-http2-upload", NODE_UPLOAD, UPLOAD, NODE_APP),
    Row("curl-http2", CURL_2, LONG, NODE_APP, tls=Tls.BALANCER),
    Row("chromium-http2", CHROMIUM_2, PAGE, NODE_APP, tls=Tls.BALANCER, advice=AUTO),
    # gRPC and Connect
    Row("grpcio", GRPCIO, BUSY, GRPCIO_APP, graceful=True),
    Row("grpcio-stream", GRPCIO_STREAM, STREAM, GRPCIO_APP, advice=AUTO),
    Row("grpc-js", GRPC_JS, OVERLAPPING, GRPCIO_APP),
    Row("grpc-js-silent", GRPC_JS_QUIET, QUIET_STREAM, GRPCIO_APP, front=Front.PACKETS),
    Row("connect", CONNECT, RACING, CONNECT_APP, graceful=True, unseen=REFUSED, by_chance=2),
    Row("connect-stream", CONNECT_STREAM, STREAM, CONNECT_APP, advice=AUTO),
    Row("connect-grpc-web", GRPC_WEB, STREAM, CONNECT_APP_1, advice=AUTO),
    Row("connect-hpack", NO_HEADER_TABLE, STREAM, GRPCIO_APP, advice=AUTO),
    # WebSockets, event streams and long polls
    Row("graphql-ws", GRAPHQL, CALLS, GRAPHQL_APP),
    Row("graphql-ws-long", GRAPHQL, LONG, GRAPHQL_APP, advice=PATIENT, unseen=UNREAD),
    Row("graphql-ws-subscribed", GRAPHQL_SUBSCRIBED, LONG, GRAPHQL_APP, advice=LATE, unseen=UNREAD),
    Row("socket.io-websocket", SOCKET_IO, CALLS, SOCKET_IO_APP),
    Row(
        "socket.io-polling",
        SOCKET_IO_POLLING,
        IDLE,
        SOCKET_IO_APP,
        advice={"LONG_POLL_PATHS": "/socket.io/", "STREAM_GRACE": "0"},
    ),
    Row("eventsource", EVENTSOURCE, STREAM, EXPRESS_GZIP, advice=AUTO),
    Row("fetch-event-source", FETCH_EVENT_SOURCE, STREAM, EXPRESS, advice=AUTO | {"STREAM_END": "abrupt"}),
    # Either way each worker fails for the 3 s of a reconnect, which two to four of its calls fall into.
    Row("mcp-sse", MCP_SSE, PAUSED, MCP_APP, advice=ALL_AT_ONCE, unseen=NO_SESSION, by_chance=20),
    Row("mcp-sessions", MCP, PAUSED, MCP_APP, unseen=NO_SESSION),
    Row("mcp-stateless", MCP, BUSY, MCP_STATELESS),
    # Slow links and meshes
    Row("slow-http1", UNDICI_1, EAGER_DOWNLOAD, NGINX, front=Front.SLOW_LINK),
    Row("slow-http2", NODE_2, DOWNLOAD, NGINX, graceful=True, front=Front.SLOW_BALANCER),
    Row("slow-websocket", WS_NOTES, DOWNLOAD, WS_APP, front=Front.SLOW_LINK),
    Row("envoy-tcp-http1", UNDICI_1, BUSY, EXPRESS, front=Front.ENVOY_TCP),
    Row("envoy-tcp-grpc", GRPCIO, BUSY, GRPCIO_APP, front=Front.ENVOY_TCP),
    Row("envoy-http-http1", HTTPX_1, BUSY, UVICORN, front=Front.ENVOY_HTTP),
    Row("envoy-http-grpc", GRPCIO_STREAM, STREAM, GRPCIO_APP, front=Front.ENVOY_HTTP, advice=AUTO),
    Row("envoy-http-websocket", GRAPHQL, CALLS, GRAPHQL_APP, front=Front.ENVOY_HTTP),
    # TLS that the agent only relays, and TLS that it ends
    Row("tls-relayed", HTTPX_1, RACING, UVICORN, graceful=True, tls=Tls.APP, by_chance=2),
    Row("tls-relayed-sudden", HTTPX_1, VERY_LONG, UVICORN, tls=Tls.APP, advice={"HANDOVER": "off"}),
    *(
        Row(f"tls-{name}-{app}", client, load, server, tls=tls, agent_ends_tls=True)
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
