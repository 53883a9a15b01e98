"""A watch of Kubernetes' Python client. The library asks again after a proper end, and raises after a cut."""

import threading
import time

from kubernetes import client, watch
from workers import URL, WORKERS, say


def follow(worker):
    api = client.CustomObjectsApi(client.ApiClient(client.Configuration(host=URL)))
    while True:
        try:
            for event in watch.Watch().stream(api.list_cluster_custom_object, "example.com", "v1", "things"):
                say("ok", f"{worker}-0", event["object"]["metadata"]["name"])
        except Exception as error:
            say("failed", f"{worker}-0", " ".join(repr(error).split()))
        time.sleep(0.25)


for worker in range(WORKERS):
    threading.Thread(target=follow, args=[worker]).start()
