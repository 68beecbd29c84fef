"""A real S3 server on loopback, and a proxy in front of it that fails on request."""

import contextlib
import http.client
import http.server
import json
import os
import socket
import subprocess
import threading
import time
from pathlib import Path

ACCESS_KEY, SECRET_KEY = "made-up-access-key", "made-up/secret+key"
READER_KEY = "made-up-reader-key"  # may read and list, with the same secret
BUCKET = "bucket"


def environment(endpoint):
    """The variables for ctrain, with none of the user's own AWS settings."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith("AWS_")}
    return kept | {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_CONFIG_FILE": os.devnull,
        "no_proxy": "127.0.0.1",
    }


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        return [each.getsockname()[1] for each in sockets]


def make_client(endpoint):
    import boto3
    import botocore.config

    return boto3.client(
        "s3",
        endpoint_url=endpoint,
        region_name="us-east-1",
        aws_access_key_id=ACCESS_KEY,
        aws_secret_access_key=SECRET_KEY,
        config=botocore.config.Config(proxies={}, retries={"max_attempts": 0}),
    )


def wait_until_writable(client, server):
    import botocore.exceptions as errors

    deadline = time.monotonic() + 180
    while True:
        try:
            if not client.list_buckets()["Buckets"]:
                client.create_bucket(Bucket=BUCKET)
            client.put_object(Bucket=BUCKET, Key="ready", Body=b"ready")
            return
        except (errors.BotoCoreError, errors.ClientError):
            if server.poll() is not None or time.monotonic() > deadline:
                raise
            time.sleep(0.5)


@contextlib.contextmanager
def seaweedfs(folder):
    """Yields a boto3 client of a server that checks signatures and has BUCKET."""
    grants = {ACCESS_KEY: ["Admin", "Read", "List", "Write"], READER_KEY: ["Read", "List"]}
    identities = [
        {
            "name": key,
            "credentials": [{"accessKey": key, "secretKey": SECRET_KEY}],
            "actions": actions,
        }
        for key, actions in grants.items()
    ]
    folder.mkdir()
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    services = ["s3", "master", "volume", "filer"]
    names = [f"{service}.port{kind}" for service in services for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = ["weed", "server", "-dir=.", "-s3", "-s3.config=s3.json"]
    command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.port.iceberg=0"]
    command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=256"]
    command += ["-volume.max=32", "-volume.minFreeSpace=100MiB"]
    command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(
            command,
            cwd=folder,
            env={"PATH": os.environ["PATH"], "TMPDIR": str(folder)},
            stdout=log,
            stderr=log,
        )
    try:
        client = make_client(f"http://127.0.0.1:{ports['s3.port']}")
        wait_until_writable(client, server)
        yield client
    finally:
        server.kill()
        server.wait()
        for service in services:  # no option moves these
            port = ports[f"{service}.port.grpc"]
            Path(f"/tmp/seaweedfs-{service}-grpc-{port}.sock").unlink(missing_ok=True)


class Relay(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def answer(self, status, headers, body, cut=False):
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("content-length", "transfer-encoding"):
                self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if cut else body)

    def relay(self):
        with self.server.lock:
            fault = self.server.choose_fault(self.command, self.path)
            self.server.injected.append(fault)
        self.close_connection = fault not in (None, "busy")
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length // 2 if fault == "drop" else length)
        if fault == "busy":
            self.answer(503, [], b"<Error><Code>SlowDown</Code></Error>")
        if fault in ("drop", "busy") or len(body) < length:
            return
        # Host stays as it was signed.
        headers = {k: v for k, v in self.headers.items() if k != "Expect"}
        with contextlib.closing(http.client.HTTPConnection(self.server.target)) as link:
            link.request(self.command, self.path, body, headers)
            reply = link.getresponse()
            content = reply.read()
        if fault != "lose":
            self.answer(reply.status, reply.getheaders(), content, cut=fault == "cut")

    do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = relay


class Proxy(http.server.ThreadingHTTPServer):
    """`choose_fault(method, path)` gives None, or one of:

    drop  the connection ends half-way through the request
    busy  503, and the server never sees the request
    lose  the server acts, and its answer is lost
    cut   the connection ends half-way through the answer
    """

    request_queue_size = 128

    def __init__(self, client, choose_fault):
        super().__init__(("127.0.0.1", 0), Relay)
        self.target = client.meta.endpoint_url.removeprefix("http://")
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.choose_fault = choose_fault
        self.injected = []
        self.lock = threading.Lock()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, request, client_address):
        """A killed trainer resets its connections."""

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()
