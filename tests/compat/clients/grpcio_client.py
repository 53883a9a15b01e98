"""grpcio: unary calls, or (VARIANT=stream) a subscription that is renewed after UNAVAILABLE."""

import grpc
import workers
from google.protobuf.wrappers_pb2 import StringValue

CODEC = StringValue.SerializeToString, StringValue.FromString


def connect():
    scheme, _, target = workers.URL.partition("://")
    own_connection = [("grpc.use_local_subchannel_pool", 1)]
    if scheme == "https":
        return grpc.aio.secure_channel(target, grpc.ssl_channel_credentials(), own_connection)
    return grpc.aio.insecure_channel(target, own_connection)


async def call(channel, piece):
    return (await channel.unary_unary("/compat.App/Work", *CODEC)(StringValue(value=piece))).value


async def subscribe(channel, piece):
    try:
        async for event in channel.unary_stream("/compat.App/Watch", *CODEC)(StringValue()):
            workers.say("ok", piece, event.value)
    except grpc.RpcError as error:
        if error.code() != grpc.StatusCode.UNAVAILABLE:
            raise


workers.run(connect, subscribe if workers.VARIANT == "stream" else call)
