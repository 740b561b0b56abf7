"""A TCP relay on loopback that stands for a network: it delays requests, counts them, and can be cut."""

import re
import select
import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress

from ray_jobs.private import LOOPBACK

_REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) \S+ HTTP/1")


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, port, delay):
        super().__init__((LOOPBACK, 0), _Connection)
        self.target, self.delay, self.url = (LOOPBACK, port), delay, f"http://{LOOPBACK}:{self.server_address[1]}"
        self.requests, self.received, self.most_at_once = [], 0, 0
        self.waiting, self.cut_until = set(), 0

    def cut(self, seconds):
        self.cut_until = time.monotonic() + seconds

    def reset(self):
        self.requests, self.received, self.most_at_once = [], 0, 0


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        relay, client = self.server, self.request
        with suppress(OSError), socket.create_connection(relay.target) as server:
            while True:
                for source in select.select([client, server], [], [])[0]:
                    if not (data := source.recv(1 << 20)) or time.monotonic() < relay.cut_until:
                        return
                    if source is server:
                        relay.received += len(data)
                    elif request := _REQUEST.match(data):
                        relay.requests.append(request[0])
                        relay.waiting.add(self)
                        relay.most_at_once = max(relay.most_at_once, len(relay.waiting))
                        time.sleep(relay.delay)
                        relay.waiting.remove(self)
                    (client if source is server else server).sendall(data)


@contextmanager
def relay_to(url, delay):
    with Relay(int(url.rpartition(":")[2]), delay) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            yield relay
        finally:
            relay.shutdown()
