"""A real S3 server, and an empty prefix on it for each test."""

import os
import shutil
import uuid

import pytest

from latentwatch.service.runtime.harness_s3 import BUCKET, LocalS3


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    if not shutil.which("weed") and not os.environ.get("CI"):
        pytest.skip("needs SeaweedFS, which `scripts/ensure seaweedfs` installs with conda or Homebrew")
    with LocalS3(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def bucket_url(s3, tmp_path, monkeypatch):
    """Also replaces every AWS variable, so that no test can use the account of whoever runs it."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in (s3.environment | {"XDG_CACHE_HOME": str(tmp_path / "cache")}).items():
        monkeypatch.setenv(name, value)
    return f"s3://{BUCKET}/{uuid.uuid4().hex}"
