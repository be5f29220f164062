"""A loopback FTP server, with the few commands that Scrapy sends."""

import socket
import time
from contextlib import contextmanager
from socketserver import StreamRequestHandler, ThreadingTCPServer
from threading import Thread


class Session(StreamRequestHandler):
    def handle(self):
        self.say("220 ready")
        password = None
        with socket.create_server(("127.0.0.1", 0)) as data:
            high, low = divmod(data.getsockname()[1], 256)
            for line in self.rfile:
                command, _, argument = line.decode().strip().partition(" ")
                password = argument if command == "PASS" else password
                if command == "USER":
                    self.say("331 password, please")
                elif password != self.server.password:
                    self.say("530 not logged in")
                elif command == "PASV":
                    self.say(f"227 passive (127,0,0,1,{high},{low})")
                elif command == "RETR":
                    self.send(argument, data)
                else:
                    self.say("200 done")

    def say(self, reply):
        self.wfile.write(f"{reply}\r\n".encode())

    def send(self, path, data):
        self.server.log.append((path, time.monotonic()))
        with data.accept()[0] as connection:
            if isinstance(file := self.server.files.get(path, 550), int):
                return self.say(f"{file} no file")
            self.say("150 here it comes")
            connection.sendall(file.encode())
        return self.say("226 done")


@contextmanager
def ftp_server(files, password):
    """Each file is a text, or the code of an error. `log` has each path asked for, and when."""
    with ThreadingTCPServer(("127.0.0.1", 0), Session) as server:
        server.files, server.password, server.log = files, password, []
        server.origin, server.daemon_threads = f"ftp://127.0.0.1:{server.server_address[1]}", True
        Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield server
        finally:
            server.shutdown()
