"""The real process, from its start to its signal."""

import asyncio
import io
import json
import subprocess
import sys

import pytest

from agent.controller import command
from agent.controller.server import LARGEST_REQUEST
from tests.controller.objects import IMAGE, new_pod, review, service
from tests.controller.stand_in import ControllerProcess, total
from tests.support.net import until

GOOD = review(new_pod())
BAD = {
    b"": "Expecting value",
    b"\xff\xfe{": "codec",
    b"[" * 200_000: "not an AdmissionReview",
    b"[]": "admission.k8s.io/v1",
    json.dumps(GOOD | {"apiVersion": "admission.k8s.io/v1beta1"}).encode(): "admission.k8s.io/v1",
    json.dumps(GOOD | {"request": {}}).encode(): "request.uid",
    json.dumps(review(new_pod(), object=None)).encode(): "request.object",
}


async def test_it_becomes_ready_answers_bad_requests_clearly_and_stops_without_failing_one(
    tmp_path, stand_in
):
    stand_in.put("services", service())
    stand_in.faults["list", "services"] = [503] * 1000
    with ControllerProcess(tmp_path, stand_in, "--shutdown-delay=3s") as controller:
        await until(lambda: "serving a new certificate" in controller.output, timeout=60)
        assert (await controller.get("/livez"))[0] == 200
        assert await controller.get("/readyz") == (503, "reading the cluster's pods, Services and policies\n")
        stand_in.faults.clear()
        await controller.wait_ready()
        async with controller.session() as session:
            for body, words in BAD.items():
                status, _, text = await controller.post(session, data=body)
                assert (status, words in text) == (400, True), text
            # The answer comes although the body never does.
            declared = {"Content-Length": str(LARGEST_REQUEST + 1)}
            status, _, text = await controller.post(session, data=io.BytesIO(b"{"), headers=declared)
            assert (status, str(LARGEST_REQUEST) in text) == (413, True)
            _, exposition = await controller.get("/metrics")
            assert total(exposition, "admissions_total", result="malformed") == len(BAD) + 1

            controller.signal()
            headers = {}
            while headers.get("Connection") != "close":
                status, headers, text = await controller.post(session, json=GOOD)
                assert (status, "patch" in json.loads(text)["response"]) == (200, True)
            assert (await controller.post(session, json=GOOD))[0] == 200
            assert await controller.get("/readyz") == (503, "stopping\n")
        assert await asyncio.to_thread(controller.wait) == 0
        assert "PRIVATE KEY" not in controller.output
        assert '"level": "error"' not in controller.output


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--image=a b", "not the name of an image"),
        ("--watch-namespace=../a", "lowercase letters"),
        ("--certificate-lifetime=5s", "at least 30s"),
        ("--webhook-port=70000", "from 1 to 65535"),
    ],
)
def test_a_bad_flag_is_named(capsys, flag, words):
    with pytest.raises(SystemExit, match="2"):
        command.main([f"--image={IMAGE}", "--namespace=system", flag])
    assert words in capsys.readouterr().err


def test_without_the_extra_it_says_what_to_install():
    script = (
        "import sys; sys.modules['kubernetes_asyncio'] = None; from agent.cli import main; sys.exit(main())"
    )
    arguments = ["controller", f"--image={IMAGE}", "--namespace=system"]
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, env={})
    assert (done.returncode, "pip install 'drain-agent[controller]'" in done.stderr) == (2, True)
