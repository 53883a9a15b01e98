"""Headless Chromium on the server's copy of page.html. The page reports through its console."""

import os
import re
import subprocess

from workers import URL, WORKERS, say

flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync"
flags += " disable-component-update ignore-certificate-errors enable-logging=stderr"
flags += " no-sandbox" if os.geteuid() == 0 else ""
command = [
    "chromium",
    *(f"--{flag}" for flag in flags.split()),
    f"--user-data-dir={os.environ['HOME']}/profile",
]
command += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1"]
command += [f"{URL}/page?workers={WORKERS}&pause={os.environ['PAUSE_MS']}"]
for line in subprocess.Popen(command, stderr=subprocess.PIPE, text=True).stderr:
    logged = re.search(r'CONSOLE.*?"(.*)", source', line)
    say(logged[1] if logged else line.rstrip())
