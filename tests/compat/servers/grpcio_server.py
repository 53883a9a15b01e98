"""grpcio. SIGTERM stops it gracefully. SIGHUP has no handler, and ends it at once."""

import asyncio
import signal
from pathlib import Path

import grpc
from google.protobuf.wrappers_pb2 import StringValue
from instance import CERT, KEY, NAME, PORT, begin

CODEC = StringValue.FromString, StringValue.SerializeToString


async def work(request, context):
    await asyncio.sleep(begin(request.value))
    return StringValue(value=NAME)


async def watch(request, context):
    while True:
        yield StringValue(value=NAME)
        await asyncio.sleep(0.5)


async def wait(request, context):
    await context.send_initial_metadata(())
    await asyncio.Event().wait()


async def main():
    methods = {
        "Work": grpc.unary_unary_rpc_method_handler(work, *CODEC),
        "Watch": grpc.unary_stream_rpc_method_handler(watch, *CODEC),
        "Wait": grpc.unary_stream_rpc_method_handler(wait, *CODEC),
    }
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("compat.App", methods)])
    if CERT:
        pair = Path(KEY).read_bytes(), Path(CERT).read_bytes()
        server.add_secure_port(f"127.0.0.1:{PORT}", grpc.ssl_server_credentials([pair]))
    else:
        server.add_insecure_port(f"127.0.0.1:{PORT}")
    stopping = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    await server.start()
    await stopping.wait()
    await server.stop(grace=5)


asyncio.run(main())
