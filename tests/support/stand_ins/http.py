"""The small HTTP server that every stand-in runs on."""

import contextlib
import http.server
import ssl
import threading


@contextlib.contextmanager
def stand_in(answer, port=0, authority=None):
    """Serves `answer(request, body) -> (status, headers, body)` on loopback, and yields its address.

    With a `trustme` authority, it also acts as a proxy that answers in place of any HTTPS host.
    """

    class Handler(http.server.BaseHTTPRequestHandler):
        def handle_any(self):
            length = int(self.headers.get("Content-Length", 0))
            status, headers, body = answer(self, self.rfile.read(length))
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body), "Connection": "close"}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        def do_CONNECT(self):
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            authority.issue_cert(self.path.rsplit(":", 1)[0]).configure_cert(context)
            self.send_response(200)
            self.end_headers()
            with contextlib.suppress(OSError), context.wrap_socket(self.connection, server_side=True) as tls:
                Handler(tls, self.client_address, self.server)

        def log_message(self, *_):
            pass

        do_HEAD = do_GET = do_PUT = do_POST = do_DELETE = handle_any

    class Listener(http.server.ThreadingHTTPServer):
        request_queue_size = 128

    with Listener(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
