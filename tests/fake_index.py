"""A real package index on loopback, with small wheels made on the spot."""

import base64
import hashlib
import io
import json
import ssl
import threading
import zipfile
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


def make_wheel(name, version, source, requires, tag):
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    files = {
        f"{module}/__init__.py": f"__version__ = {version!r}\n{source}",
        f"{info}/METADATA": metadata + "".join(f"Requires-Dist: {line}\n" for line in requires),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)
    return f"{module}-{version}-{tag}.whl", archive.getvalue()


def as_link(file):
    time = f' data-upload-time="{file["upload-time"]}"' if "upload-time" in file else ""
    return f'<a href="{file["url"]}#sha256={file["hashes"]["sha256"]}"{time}>{file["filename"]}</a>'


class FakeIndex:
    def __init__(self, tls=None, password=None, absent=404, is_html=False):
        self.projects = defaultdict(list)
        self.files = {}
        self.requests = []
        self.password, self.absent, self.is_html = password, absent, is_html
        # With one, it also acts as a proxy that answers in place of any host.
        self.authority = None
        # The connection is dropped on any path with this in it.
        self.unavailable = None
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (Handler,), {"index": self}))
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}/simple/"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def add(
        self,
        name,
        version,
        day="2019-10-01",
        *,
        source="",
        requires=(),
        requires_python=None,
        tag="py3-none-any",
        yanked=False,
        shelf="",
    ):
        filename, content = make_wheel(name, version, source, requires, tag)
        self.files[filename] = content
        self.projects[shelf + name].append(
            {
                "filename": filename,
                "url": f"/files/{filename}",
                "hashes": {"sha256": hashlib.sha256(content).hexdigest()},
                "size": len(content),
                "yanked": yanked,
                "requires-python": requires_python,
                **({"upload-time": f"{day}T12:00:00Z"} if day else {}),
            }
        )


class Handler(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.index.authority.issue_cert(self.path.partition(":")[0]).configure_cert(tls)
        with tls.wrap_socket(self.connection, server_side=True) as tunnel:
            type(self)(tunnel, self.client_address, self.server)

    def do_GET(self):
        index = self.index
        index.requests.append(self.path)
        name = unquote(self.path).strip("/").split("/")[-1]
        credentials = base64.b64decode(self.headers.get("Authorization", " ").split(" ")[1]).decode()
        if index.unavailable and index.unavailable in self.path:
            self.close_connection = True
        elif index.password and credentials != f"user:{index.password}":
            self.send_error(401)
        elif name in index.files:
            self.answer(index.files[name], "application/octet-stream")
        elif files := index.projects.get(f"cpu/{name}" if "/cpu/" in self.path else name):
            page = {"meta": {"api-version": "1.0"}, "name": name, "files": files}
            if index.is_html:
                self.answer("".join(map(as_link, files)).encode(), "text/html")
            else:
                self.answer(json.dumps(page).encode(), "application/vnd.pypi.simple.v1+json")
        else:
            self.send_error(index.absent)

    do_HEAD = do_GET

    def answer(self, body, content_type):
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass
