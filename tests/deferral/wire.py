"""A proxy on loopback that can cut a database connection just before or just after its COMMIT."""

import socket
import threading
from contextlib import suppress

LOOPBACK = "127.0.0.1"


class Wire:
    def __init__(self, host, port):
        is_folder = host.startswith("/")
        self._server = f"{host}/.s.PGSQL.{port}" if is_folder else (host, int(port))
        self._listener = socket.create_server((LOOPBACK, 0))
        self.port = self._listener.getsockname()[1]
        self.cut = None
        """For the next COMMIT: "before" the server gets it, or "after" the server has answered."""
        self.refuses = False
        """Whether new connections are closed at once."""
        self.sent = []
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if self.refuses:
                    client.close()
                    continue
                is_unix = isinstance(self._server, str)
                server = socket.socket(socket.AF_UNIX if is_unix else socket.AF_INET)
                server.connect(self._server)
                for end in (client,) if is_unix else (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                deaf = threading.Event()
                for pump in self._to_server, self._to_client:
                    threading.Thread(target=pump, args=(client, server, deaf), daemon=True).start()

    def _to_server(self, client, server, deaf):
        with suppress(OSError):
            while data := client.recv(65536):
                self.sent.append(data)
                if self.cut and data.rstrip(b";\0").endswith(b"COMMIT"):
                    cut, self.cut = self.cut, None
                    if cut == "before":
                        break
                    deaf.set()
                server.sendall(data)
        _hang_up(server)

    def _to_client(self, client, server, deaf):
        with suppress(OSError):
            while (data := server.recv(65536)) and not deaf.is_set():
                client.sendall(data)
        for end in client, server:
            _hang_up(end)
            end.close()


def _hang_up(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
