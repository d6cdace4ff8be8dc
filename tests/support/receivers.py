"""Real loopback servers that receive webhooks, chat messages and email."""

import asyncio
import email
import email.policy
import json
import ssl
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from sayso.testing.server import find_free_port


@dataclass
class ReceivedRequest:
    path: str
    headers: dict
    body: bytes
    at: float

    @property
    def json(self):
        return json.loads(self.body)


class HttpReceiver(ThreadingHTTPServer):
    """Responds with `status` and `body`, except on the paths /hang, /drip, /flood and /redirect."""

    request_queue_size = 256

    def __init__(self, certificate=None):
        super().__init__(("127.0.0.1", 0), _ReceiverHandler)
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.status, self.body = [], 200, b""
        self.released = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()

    def get_requests(self, path):
        return [request for request in self.requests if request.path == path]


class _ReceiverHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, status = self.server, self.server.status
        body = self.rfile.read(int(self.headers["content-length"]))
        server.requests.append(
            ReceivedRequest(self.path, {k.lower(): v for k, v in self.headers.items()}, body, time.time())
        )
        with suppress(OSError):
            if self.path.endswith("/hang"):
                server.released.wait()
            elif self.path.endswith("/drip"):
                self.wfile.write(b"HTTP/1.1 200 OK\r\nx-slow: ")
                while not server.released.wait(0.05):
                    self.wfile.write(b"z")
            elif self.path.endswith("/flood"):
                self.wfile.write(b"HTTP/1.1 500 No\r\n\r\n")
                while not server.released.is_set():
                    self.wfile.write(b"z" * 65536)
            redirect = self.path.endswith("/redirect")
            self.send_response(307 if redirect else status)
            self.send_header("location", "/elsewhere")
            self.send_header("content-length", str(len(server.body)))
            self.end_headers()
            self.wfile.write(server.body)

    def log_message(self, *_):
        pass


class SmtpServer:
    def __init__(self):
        self.messages, self.should_reject, self.should_hang, self.hung_count = [], False, False, 0
        self.controller = Controller(self, hostname="127.0.0.1", port=find_free_port(), ready_timeout=30)
        self.url = f"smtp://127.0.0.1:{self.controller.port}"

    def __enter__(self):
        self.controller.start()
        return self

    def __exit__(self, *_):
        self.controller.stop()

    async def handle_DATA(self, server, session, envelope):
        if self.should_hang:
            self.hung_count += 1
            await asyncio.Event().wait()
        if self.should_reject:
            return "451 Try later"
        self.messages.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    def get_messages(self, username, containing=""):
        messages = [message for message in self.messages if message["to"].startswith(f"{username}@")]
        return [message for message in messages if containing in message.get_content()]


def write_certificate(path, hosts):
    """Write a self-signed certificate for `hosts` and its private_key key to `path`, and return `path`."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=test")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(days=1), now + timedelta(days=1))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host) for host in hosts]), critical=False)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private_key = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + private_key)
    return path
