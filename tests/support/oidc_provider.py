"""A small OpenID Connect provider on loopback, which authenticates the user that `claims` describes."""

import base64
import hashlib
import json
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

CLIENT_ID, CLIENT_SECRET = "sayso", "a-fictional-client-secret"


class OidcProvider(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), OidcRequestHandler)
        self.issuer = f"http://127.0.0.1:{self.server_port}"
        self.key = rsa.generate_private_key(65537, 2048)
        self.claims, self.token_claims, self.grants = {}, {}, {}
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *exc_info):
        self.shutdown()
        self.server_close()


class OidcRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        provider, url = self.server, urlsplit(self.path)
        if url.path == "/authorize":
            authorization, code = dict(parse_qsl(url.query)), secrets.token_hex()
            provider.grants[code] = authorization
            query = urlencode({"code": code, "state": authorization["state"]})
            self.send_json(302, {}, Location=f"{authorization['redirect_uri']}?{query}")
        elif url.path == "/userinfo":
            self.send_json(200, provider.claims)
        elif url.path == "/keys":
            key = jwt.algorithms.RSAAlgorithm.to_jwk(provider.key.public_key(), as_dict=True)
            self.send_json(200, {"keys": [{**key, "kid": "1"}]})
        else:
            endpoints = {"authorization_endpoint": "/authorize", "token_endpoint": "/token", "issuer": ""}
            endpoints |= {"userinfo_endpoint": "/userinfo", "jwks_uri": "/keys"}
            self.send_json(200, {name: provider.issuer + path for name, path in endpoints.items()})

    def do_POST(self):
        provider = self.server
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        authorization = provider.grants.pop(form["code"], {})
        code_challenge = (
            base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).rstrip(b"=").decode()
        )
        expected = (CLIENT_SECRET, authorization.get("code_challenge"), authorization.get("redirect_uri"))
        if (form["client_secret"], code_challenge, form["redirect_uri"]) != expected:
            return self.send_json(400, {"error": "invalid_grant"})
        claims = {"iss": provider.issuer, "aud": CLIENT_ID, "exp": int(time.time()) + 300, "iat": int(time.time())}
        claims |= {"sub": provider.claims["sub"], **provider.token_claims}
        token = jwt.encode(claims, provider.key, "RS256", {"kid": "1"})
        return self.send_json(200, {"access_token": "opaque", "token_type": "Bearer", "id_token": token})

    def send_json(self, status, body, **headers):
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass
