"""A loopback mock of Enrichr's download endpoint."""

from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

from napari_cosmos.tl import gene_set_libraries

GMT_TEXT = "first ten\t\t" + "\t".join(f"GENE{number:03},1.0" for number in range(1, 11)) + "\t\n"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.paths.append(self.path)
        if server.is_stalled:
            server.released.wait()
            return
        self.send_response(server.status)
        self.send_header("Content-Length", str(len(server.body) + server.missing_byte_count))
        self.end_headers()
        self.wfile.write(server.body)

    def log_message(self, *_):
        pass


@contextmanager
def serve_enrichr(monkeypatch, cache_directory):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.paths, server.is_stalled, server.released = [], False, Event()
        server.status, server.body, server.missing_byte_count = 200, GMT_TEXT.encode(), 0
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(gene_set_libraries, "ENRICHR_URL", url)
        monkeypatch.setattr(gene_set_libraries, "user_cache_path", lambda *_, **__: cache_directory)
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.released.set()
            server.shutdown()
