"""A mock of Cloud Storage's JSON API on loopback, with as much of it as gcsfs and TensorStore use."""

import base64
import contextlib
import functools
import http.server
import itertools
import json
import re
import threading
import urllib.parse

import fsspec
import google_crc32c
import pytest

_PATH = re.compile(r"(/upload|/download)?/storage/v1/b/([^/]+)(/o)?(?:/([^/]*))?(?:/rewriteTo/b/[^/]+/o/(.+))?")


class Bucket(http.server.ThreadingHTTPServer):
    """Holds the bucket gs://mock. `refuse` is a function of a request's method and object name."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.objects, self.uploads, self.lock = {}, {}, threading.Lock()
        self.numbers, self.refuse = itertools.count(1), lambda method, name: False

    def handle_error(self, request, client_address):
        """gcsfs hangs up on the slower of two requests that it races."""

    def put(self, name, content):
        self.objects[name] = content, next(self.numbers)
        return self.describe(name)

    def describe(self, name):
        content, generation = self.objects[name]
        checksum = base64.b64encode(google_crc32c.Checksum(content).digest()).decode()
        about = {"kind": "storage#object", "bucket": "mock", "name": name, "id": name, "size": str(len(content))}
        return about | {"generation": str(generation), "crc32c": checksum, "updated": "2025-01-01T00:00:00.000Z"}

    def listing(self, prefix="", delimiter="", startOffset="", endOffset="", **_):
        names = sorted(name for name in self.objects if name.startswith(prefix) and name >= startOffset)
        names = [name for name in names if not endOffset or name < endOffset]
        deep = {name for name in names if delimiter and delimiter in name.removeprefix(prefix)}
        folders = {prefix + name.removeprefix(prefix).partition(delimiter)[0] + delimiter for name in deep}
        items = [self.describe(name) for name in names if name not in deep]
        return {"kind": "storage#objects", "items": items, "prefixes": sorted(folders)}

    def environment(self):
        """Sends every client here, with no search for credentials. As their proxy, it also catches a stray request."""
        addresses = ("STORAGE_EMULATOR_HOST", "TENSORSTORE_GCS_HTTP_URL", "https_proxy", "HTTPS_PROXY")
        metadata = ("GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP")
        return {
            **dict.fromkeys(addresses, self.url),
            **dict.fromkeys(metadata, self.url.removeprefix("http://")),
            **dict.fromkeys(("no_proxy", "NO_PROXY"), "127.0.0.1"),
            **dict.fromkeys(("NO_GCE_CHECK", "GCSFS_NO_TELEMETRY"), "true"),
            "FSSPEC_GCS_TOKEN": "anon",
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "mock",
            "TENSORSTORE_GCS_BACKEND": "gcs",
            "TENSORSTORE_GCS_HTTP_VERSION": "1.1",
            "EPATH_USE_TF": "0",
        }


def _failure(status):
    return status, {"error": {"code": status, "message": http.HTTPStatus(status).phrase}}, {}


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def respond(self):
        url = urllib.parse.urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.lock:
            status, content, headers = self.answer(url.path, dict(urllib.parse.parse_qsl(url.query)), body)
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = respond

    def answer(self, path, query, body):
        bucket, match = self.server, _PATH.fullmatch(path)
        if not match or match[2] != "mock":
            return _failure(404)
        name, kind = urllib.parse.unquote(match[4] or query.get("name", "")), query.get("uploadType")
        if kind == "multipart":
            boundary = b"\n" + body.partition(b"\n")[0]
            about, body = (part.partition(b"\n\n")[2] for part in body.split(boundary)[:2])
            name = json.loads(about)["name"]
        if kind == "resumable" and "upload_id" not in query:
            name, number = name or json.loads(body)["name"], str(next(bucket.numbers))
            bucket.uploads[number] = b""
            query = urllib.parse.urlencode({"uploadType": kind, "name": name, "upload_id": number})
            return 200, {}, {"Location": f"{bucket.url}{path}?{query}"}
        if bucket.refuse(self.command, name):
            return _failure(403)
        if not name:
            return 200, bucket.listing(**query) if match[3] else {"kind": "storage#bucket", "name": "mock"}, {}
        content, generation = bucket.objects.get(name, (None, 0))
        if content is None and not kind:
            return _failure(404)
        if query.get("ifGenerationMatch", str(generation)) != str(generation):
            return _failure(412)
        if query.get("ifGenerationNotMatch") == str(generation):
            return 304, b"", {}
        if kind == "resumable":
            body = bucket.uploads[query["upload_id"]] = bucket.uploads[query["upload_id"]] + body
            if self.headers["Content-Range"].endswith("/*"):
                return 308, b"", {"Range": f"bytes=0-{len(body) - 1}"}
        if kind:
            return 200, bucket.put(name, body), {}
        if match[5]:
            return 200, {"done": True, "resource": bucket.put(urllib.parse.unquote(match[5]), content)}, {}
        if self.command == "DELETE":
            del bucket.objects[name]
            return 204, b"", {}
        return self.media(content, generation) if query.get("alt") == "media" else (200, bucket.describe(name), {})

    def media(self, content, generation):
        headers = {"x-goog-generation": generation}
        if "Range" not in self.headers:
            return 200, content, headers
        first, last = self.headers["Range"].removeprefix("bytes=").split("-")
        start = int(first) if first else max(len(content) - int(last), 0)
        part = content[start : int(last) + 1 if first and last else None]
        if not part:
            return _failure(416)
        return 206, part, headers | {"Content-Range": f"bytes {start}-{start + len(part) - 1}/{len(content)}"}


@functools.cache
def _server():
    """One for the life of the process, because the clients read their address once."""
    bucket = Bucket()
    threading.Thread(target=bucket.serve_forever, daemon=True).start()
    return bucket


@contextlib.contextmanager
def mock_bucket():
    """An empty gs://mock, for this process and those that it starts."""
    bucket = _server()
    bucket.objects.clear()
    with pytest.MonkeyPatch.context() as patch:
        for name, value in bucket.environment().items():
            patch.setenv(name, value)
        patch.setitem(fsspec.config.conf, "gcs", {"token": "anon"})
        patch.setattr(bucket, "refuse", lambda method, name: False)
        yield bucket
