"""An OpenAI-compatible server on loopback, whose replies follow from the request."""

import contextlib
import http.server
import json
import threading

KEY = "sk-made-up/for-these-tests"


def completion(content, reason="stop", **message):
    choice = {"message": {"role": "assistant", "content": content, **message}, "finish_reason": reason}
    return {"choices": [choice], "usage": {"prompt_tokens": 20, "completion_tokens": 5}}


def pupil(request):
    """It answers right only with a note, and writes one when it is asked to."""
    last = request["messages"][-1]["content"]
    if "<note>" in last:
        return completion(f"<note>Say yes ({request.get('seed', 0) % 97}).</note>")
    return completion("yes" if "Say yes" in last else "no")


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        request, server = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server
        with server.lock:
            server.keys.add(self.headers["Authorization"])
            step = server.faults.pop(0) if server.faults else server.reply
        step = step(request) if callable(step) else step
        if step == "stall":
            server.finished.wait()
            return
        status, body = (
            (step, {"error": f"You sent {self.headers['Authorization']}"}) if isinstance(step, int) else (200, step)
        )
        status, body = step if isinstance(step, tuple) else (status, body)
        server.answered += [request] * (status == 200)
        self.send_response(status)
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size = 64


@contextlib.contextmanager
def serving(reply=pupil):
    """It first plays `faults`: a status, "stall", a body, a status with a body, or a function that gives one."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.reply, server.faults, server.answered, server.keys = reply, [], [], set()
        server.lock, server.finished = threading.Lock(), threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.finished.set()
        server.shutdown()
