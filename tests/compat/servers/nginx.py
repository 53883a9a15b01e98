"""nginx with files, on HTTP/1.1 and 2. SIGQUIT stops it gracefully, and SIGTERM at once."""

import os
from pathlib import Path

from instance import NAME, PORT

folder = Path(os.environ["HOME"]) / f"nginx-{NAME}"
folder.mkdir()
(folder / "short").write_text(NAME)
(folder / "long").write_text(" " * int(os.environ["LONG_BYTES"]) + NAME)
temporary = "".join(f"{kind}_temp_path .;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
(folder / "nginx.conf").write_text(f"""
    daemon off;
    pid pid;
    {"user root;" if os.geteuid() == 0 else ""}
    events {{}}
    http {{
        {temporary}
        log_format ran "ran $arg_id";
        access_log /dev/stdout ran;
        map $arg_id $file {{ ~-1$ /long; default /short; }}
        server {{
            listen 127.0.0.1:{PORT};
            http2 on;
            root .;
            # This is how nginx answers a POST with a file.
            location = /work {{ error_page 405 =200 $file?$args; return 405; }}
        }}
    }}
""")
os.execlp("nginx", "nginx", "-e", "stderr", "-p", folder, "-c", "nginx.conf")
