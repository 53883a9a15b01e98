"""curl 7.84 or newer. Each worker is one curl, which keeps its connection from one URL to the next."""

import subprocess
import threading

from workers import PAUSE, URL, WORKERS, say


def work(worker):
    command = ["curl", "--silent", "--no-buffer", "--data", "x", "--rate", f"{60 / max(PAUSE, 0.25):.0f}/m"]
    command += ["--write-out", "%{stderr}|%{url}|%{errormsg}\n", f"{URL}/work?id={worker}-[0-9999]"]
    for line in subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout:
        answer, url, error = line.strip().split("|")
        say(f"{'failed' if error else 'ok'} {url.partition('=')[2]} {error or answer}")


for worker in range(WORKERS):
    threading.Thread(target=work, args=[worker]).start()
