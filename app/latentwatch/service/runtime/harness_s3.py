"""Run a real S3 server on loopback, for the benchmarks and the tests. `scripts/ensure seaweedfs` installs it."""

import json
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from obstore.exceptions import BaseError
from obstore.store import S3Store

from latentwatch.core.errors import Unavailable
from latentwatch.service.runtime.harness import free_port, wait_for
from latentwatch.service.runtime.supervisor import SupervisedProcess

BUCKET = "models"
WRITER, READER = "writer", "reader"  # These access keys share one secret.


class LocalS3:
    """Run SeaweedFS with one bucket. Entering the context waits until it takes writes.

    `environment` has an explicit endpoint and credentials, so that no client looks for those of a cloud.
    """

    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        secret, parts = secrets.token_hex(16), ("master", "volume", "filer", "s3")
        identities = [
            {"name": key, "credentials": [{"accessKey": key, "secretKey": secret}], "actions": actions}
            for key, actions in ((WRITER, ["Admin", "Read", "List", "Write"]), (READER, ["Read", "List"]))
        ]
        (folder / "s3.json").write_text(json.dumps({"identities": identities}))
        self._ports = {f"{part}.{kind}": free_port() for part in parts for kind in ("port", "port.grpc")}
        options = {
            **self._ports,
            **dict.fromkeys(("ip", "ip.bind", "s3.ip.bind"), "127.0.0.1"),
            "dir": ".",
            "s3": "true",
            "s3.config": "s3.json",
            "s3.port.iceberg": 0,
            "master.telemetry": "false",
            "master.raftHashicorp": "true",  # It elects itself much sooner than with the default.
            "master.electionTimeout": "1s",
            "master.volumeSizeLimitMB": 64,
            "volume.max": 100,
            "volume.minFreeSpace": "1MiB",
        }
        command = "weed", "server", *(f"-{name}={value}" for name, value in options.items())
        self.child = SupervisedProcess("weed", ["sh", "-c", 'cd "$0" && exec "$@" >>log 2>&1', str(folder), *command])
        self.environment = {
            "AWS_ENDPOINT": f"http://127.0.0.1:{self._ports['s3.port']}",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": WRITER,
            "AWS_SECRET_ACCESS_KEY": secret,
        }

    def __enter__(self) -> Self:
        self.child.__enter__()
        try:
            wait_for(self._takes_writes, "SeaweedFS")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.child.process.kill()  # A clean stop takes many seconds.
        self.child.__exit__()
        for port in self._ports.values():
            for socket in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                socket.unlink()

    def client(self, prefix: str | None = None) -> S3Store:
        """Return a plain client of the bucket."""
        options: dict[str, Any] = {name.lower(): value for name, value in self.environment.items()}
        return S3Store(
            BUCKET, prefix=prefix, client_options={"allow_http": True}, retry_config={"max_retries": 0}, **options
        )

    def _takes_writes(self) -> bool:
        """Write twice. The first write makes the bucket, and the second one waits until the server has settled."""
        if self.child.process.poll() is not None:
            raise Unavailable("SeaweedFS has stopped; is `weed` on PATH?")
        with suppress(BaseError, OSError):
            return all(self.client().put("ready", contents) for contents in (b"1", b"2"))
        return False
