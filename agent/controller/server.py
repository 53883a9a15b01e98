"""The controller's two HTTP servers: the webhook, and a plain one for probes and metrics."""

import asyncio
import json
import time
from collections.abc import Callable

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from agent.controller import admission
from agent.controller.injector import Injector
from agent.controller.metrics import Metrics

LARGEST_REQUEST = 4 * 1024 * 1024  # the API server takes objects of up to 3 MiB
_READ_SECONDS = 5


class Webhook:
    def __init__(self, injector: Injector, metrics: Metrics) -> None:
        self._injector, self._metrics = injector, metrics
        self.is_stopping = False
        self.application = web.Application(client_max_size=LARGEST_REQUEST)
        self.application.router.add_post("/mutate", self._mutate)

    async def _mutate(self, request: web.Request) -> web.Response:
        started = time.perf_counter()
        try:
            review = await _read_review(request)
        except web.HTTPException as error:
            self._metrics.admissions.labels("malformed").inc()
            error.force_close()
            raise
        result, answer = admission.answer(review, self._injector)
        self._metrics.admissions.labels(result).inc()
        self._metrics.admission_seconds.observe(time.perf_counter() - started)
        response = web.json_response(answer)
        if self.is_stopping:  # the API server then reconnects, and reaches another replica
            response.force_close()
        return response


async def _read_review(request: web.Request) -> admission.Request:
    if (size := request.content_length or 0) > LARGEST_REQUEST:
        raise web.HTTPRequestEntityTooLarge(LARGEST_REQUEST, size)
    try:
        async with asyncio.timeout(_READ_SECONDS):
            body = await request.read()
        return admission.read(json.loads(body))
    except TimeoutError:
        raise web.HTTPRequestTimeout(text=f"The body did not arrive within {_READ_SECONDS} s.\n") from None
    except (ValueError, RecursionError) as error:
        raise web.HTTPBadRequest(text=f"This is not an AdmissionReview: {error}\n") from None


def admin_application(
    metrics: Metrics, unready: Callable[[], str], refresh: Callable[[], None]
) -> web.Application:
    """`unready` says what the controller is waiting for, if anything. `refresh` sets the gauges."""

    async def live(_: web.Request) -> web.Response:
        return web.Response(text="live\n")

    async def ready(_: web.Request) -> web.Response:
        reason = unready()
        return web.Response(status=503 if reason else 200, text=f"{reason or 'ready'}\n")

    async def scrape(_: web.Request) -> web.Response:
        refresh()
        # Thousands of workloads take a tenth of a second to write out, and admissions must not wait for that.
        body = await asyncio.to_thread(generate_latest, metrics.registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    application = web.Application()
    application.add_routes([web.get("/livez", live), web.get("/readyz", ready), web.get("/metrics", scrape)])
    return application
