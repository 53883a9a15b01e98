"""Every way in which traffic can fail, with its likely reason and its fix."""

from enum import Enum

_ADD_AGENT = "Put the agent in front of the app with `drain-agent inject`."


class Cause(Enum):
    """The lower-case name is the `cause` in the JSON figures."""

    RESET_REUSED = (
        "reset on a reused connection",
        "Keep-alive clients stayed on the old instance until it died. A shutdown delay only postpones that.",
        f"{_ADD_AGENT} If it is there already, read its report: `app_stopped_first` means that the app did "
        "not wait for the drain. For clients that pause between requests, raise DRAIN_IDLE_GRACE.",
    )
    RESET_NEW = (
        "reset on a new connection",
        "A load balancer took the connection and passed it to an instance that was gone, or not yet up.",
        "Raise DRAIN_MIN_DELAY above the time that the load balancer needs to drop an instance, and point "
        "its health check at the agent, as `drain-agent inject` does.",
    )
    REFUSED = (
        "new connection refused",
        "Nothing listened: the instance stopped while callers were still sent to it, or it was the only one.",
        "Raise DRAIN_MIN_DELAY above the time that callers need to move, and start the new instance first "
        "(a canary or a surge). If nothing ever succeeded, check the URL's port.",
    )
    UNREACHABLE = (
        "no connection could be made",
        "The address did not answer: its host or pod was gone, or its accept queue was full.",
        "Raise DRAIN_MIN_DELAY so that the instance stays until nothing sends traffic to it. Under load, "
        "check DRAIN_MAX_CONNECTIONS.",
    )
    UNKNOWN_HOST = (
        "host name not found",
        "The name is misspelt, or service discovery listed no healthy instance.",
        "Check the URL. Start the new instance before the old one stops (a canary or a surge).",
    )
    TLS = (
        "TLS failed",
        "The certificate is not trusted or is for another name, or the port does not speak TLS.",
        "Name the authority with --cacert, or use the URL's plain scheme.",
    )
    TIMEOUT = (
        "no answer in time",
        "The instance hung, or vanished without closing its connections, or is slower than --timeout.",
        "Raise --timeout for a slow route. Otherwise make the platform's kill timeout at least "
        "DRAIN_TIMEOUT + 2 s, and stop the mesh proxy after the app.",
    )
    RESPONSE_CUT = (
        "response cut short",
        "The instance stopped while it was still sending.",
        f"{_ADD_AGENT} If it is there already, the response outlasted the drain: raise DRAIN_TIMEOUT and "
        "the platform's kill timeout.",
    )
    GATEWAY_ERROR = (
        "502, 503 or 504",
        "A proxy found no instance, or lost the one it had chosen, or the app called itself unavailable.",
        "Raise DRAIN_MIN_DELAY above the time that the proxy needs to move, and start the new instance "
        "first. If the new one gets traffic too soon, set DRAIN_APP_CHECK.",
    )
    SERVER_ERROR = (
        "server error",
        "The app failed: it was already shutting down, or not yet ready, or has a fault of its own.",
        "Read the app's log. If the new instance gets traffic too soon, set DRAIN_APP_CHECK or raise "
        "DRAIN_MIN_HEALTHY_TIME.",
    )
    UNEXPECTED_STATUS = (
        "unexpected status",
        "The request was redirected or turned down, which a redeploy seldom causes.",
        "Check the URL, --method and --header, lower --rate for a 429, or allow the status with --expect.",
    )
    WRONG_PROTOCOL = (
        "not the expected protocol",
        "What came back is not what the URL's scheme asks for.",
        "Check the URL's scheme, port and path.",
    )
    WEBSOCKET_CUT = (
        "WebSocket cut with no Close",
        "The instance died with the socket open, so messages on their way were lost unnoticed.",
        f"{_ADD_AGENT} If it is there already, it could not read the socket or was killed: terminate TLS at "
        "or before it, leave DRAIN_PROTOCOL unset, and make the kill timeout at least DRAIN_TIMEOUT + 2 s.",
    )
    WEBSOCKET_ERROR = (
        "WebSocket closed with an error code",
        "The app turned the client down, or failed.",
        "Check --header and --message. If the code is your DRAIN_WS_CLOSE_CODE, allow it with --expect.",
    )
    STREAM_CUT = (
        "event stream cut",
        "The instance died with the stream open. Or the agent cut it on purpose, so that a plain HTTP client "
        "would not take half an answer for a whole one.",
        f"{_ADD_AGENT} If your readers are browsers, test with an sse:// URL, which asks as EventSource "
        "does. If other readers reconnect after a proper end, set DRAIN_STREAM_END=clean.",
    )
    GRPC_NOT_SERVING = (
        "gRPC health is not SERVING",
        "The app had begun to shut down, or was not yet ready, while calls still reached it.",
        "Stop the app only after the drain, as `drain-agent inject` arranges. If the new instance gets "
        "traffic too soon, set DRAIN_APP_CHECK.",
    )
    GRPC_ERROR = (
        "gRPC call failed",
        "The server or a proxy ended the call with an error, or turned it away as the connection closed.",
        "For UNAVAILABLE, raise DRAIN_MIN_DELAY. Otherwise check that the server has grpc.health.v1, "
        "and the service name in the URL's path.",
    )

    def __init__(self, title: str, likely: str, cure: str) -> None:
        self.title, self.likely, self.cure = title, likely, cure


class Failure(Exception):
    """One request or connection that failed. `detail` may hold a server's text, which is not yet escaped."""

    def __init__(self, cause: Cause, detail: str) -> None:
        super().__init__(cause.title)
        self.cause, self.detail = cause, detail


def reset(reused: bool, detail: str) -> Failure:
    return Failure(Cause.RESET_REUSED if reused else Cause.RESET_NEW, detail)


def bad_status(status: int) -> Failure:
    if status in (502, 503, 504):
        return Failure(Cause.GATEWAY_ERROR, f"HTTP {status}")
    return Failure(Cause.SERVER_ERROR if status >= 500 else Cause.UNEXPECTED_STATUS, f"HTTP {status}")
