"""One contract for a folder and a bucket, and what only a bucket can suffer. The bucket is on a real S3 server."""

import hashlib
import io
import os
import signal
import time
import uuid
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import msgspec
import pytest

import latentwatch
from latentwatch.core.errors import BadInput, BadReference, Conflict, Unavailable
from latentwatch.data.encoder_files import EncoderFile
from latentwatch.data.manifest import read_manifest
from latentwatch.data.reference_files import write_reference
from latentwatch.data.schema.columns import Column, EncoderInfo
from latentwatch.service.registry import bucket, catalog, file_cache, repository
from latentwatch.service.registry.archive import pack, unpack
from latentwatch.service.registry.bucket_repository import BucketRepository
from latentwatch.service.registry.file_cache import FileCache
from latentwatch.service.registry.folder_repository import FolderRepository
from latentwatch.service.registry.location import open_repository, reference_folder
from latentwatch.service.registry.warmup import WarmupOptions, read_warmup_options
from latentwatch.service.runtime.harness import free_port, wait_for
from latentwatch.service.runtime.harness_s3 import READER
from support import FIXTURES
from support.serving import cheap_reference, gauges


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The folders and versions of four references."""
    found = []
    for seed in range(4):
        (reference := cheap_reference(gauges(200, seed), device="cpu")).save(folder := tmp_path_factory.mktemp("one"))
        found.append((folder, reference.manifest.version))
    return found


@pytest.fixture
def replica(bucket_url, tmp_path):
    """Opens the bucket as another machine would, with a cache of its own."""
    return lambda cache=None: BucketRepository(bucket_url, FileCache(tmp_path / (cache or uuid.uuid4().hex), 1 << 30))


@pytest.fixture(params=["folder", "bucket"])
def either(request, tmp_path):
    return request.getfixturevalue("replica") if request.param == "bucket" else lambda: FolderRepository(tmp_path)


def fit(models, name, source):
    with models.replacing(name) as folder:
        latentwatch.load(source[0], "cpu").save(folder)


def publish(models, name, source):
    models.create(name)
    models.stage(name, *source)
    seen = models.get(name)
    path = next(models.version_paths(name, source[1]))
    models.install(name, path, source[1], seen and seen.manifest.version, seen)
    models.discard_staged(name, source[1])


def archived(models, name):
    return [manifest.version for _, manifest in models.versions(name)]


def stored_files(s3, url):
    return [one["path"] for one in s3.client(url.rpartition("/")[2]).list("files").collect()]


def test_another_replica_sees_each_step_of_the_life_cycle(either, saved):
    one, other = either(), either()
    assert (one.names(), one.scan(), one.get("a"), one.get("../a")) == ([], {}, None, None)
    one.create("a")
    one.save_learning_options("a", WarmupOptions(rows=500, window=10))
    assert other.scan()["a"].manifest.rows == read_warmup_options(other.current_path("a")).rows == 500
    for source in saved[0], saved[1], saved[0]:
        publish(one, "a", source)
        assert (
            other.get("a").manifest.version == latentwatch.load(other.current_path("a")).manifest.version == source[1]
        )
    assert archived(other, "a") == [saved[0][1], saved[1][1]]
    assert (other.names(), one.remove("a"), one.remove("a"), other.scan()) == (["a"], True, False, {})
    with pytest.raises(BadReference):
        other.stage("a", *saved[2])
    assert not one.exists("a")


def test_a_replica_that_stalled_cannot_undo_later_changes(either, saved):
    stalled, other = either(), either()
    publish(other, "a", saved[0])
    seen = stalled.get("a")
    for source in saved[1], saved[0]:  # The other replica finishes the publish, and then it is rolled back.
        publish(other, "a", source)
    with pytest.raises(Unavailable, match="written meanwhile"):
        stalled.install("a", *saved[1], saved[0][1], seen)
    assert other.get("a").manifest.version == saved[0][1]


def test_an_encoder_travels_with_a_publish_and_is_stored_once(either, saved, tmp_path_factory, request):
    weights = os.urandom(11 << 20)  # This is enough for an upload in several parts.
    info, models = EncoderInfo("example", hashlib.sha256(weights).hexdigest()), either()
    for name, (source, version) in zip("aab", saved, strict=False):
        manifest, (sent, received) = read_manifest(source), map(tmp_path_factory.mktemp, ("sent", "received"))
        columns = *manifest.schema.columns, Column(name="prompt", kind="text", encoder=info)
        manifest = replace(manifest, schema=msgspec.structs.replace(manifest.schema, columns=columns))
        write_reference(sent, manifest, manifest.read_tensor_bytes(source), encoders=[EncoderFile(info, weights)])
        pack(sent, archive := io.BytesIO())
        publish(models, name, (received, unpack(archive, received)))
        assert version == archived(models, name)[0]
    other = either()
    copies = [
        path / info.file for name in "ab" for one in archived(other, name) for path in other.version_paths(name, one)
    ]
    assert (len(copies) >= 3, len({path.stat().st_ino for path in copies}), copies[0].read_bytes() == weights) == (
        True,
        1,
        True,
    )
    if isinstance(models, BucketRepository):
        assert sum(info.sha256 in key for key in stored_files(*map(request.getfixturevalue, ("s3", "bucket_url")))) == 1
    archive = io.BytesIO(archive.getvalue())
    with zipfile.ZipFile(archive, "a") as files, pytest.warns(UserWarning, match="Duplicate"):
        files.writestr(info.file, b"other weights")
    with pytest.raises(BadInput, match=f"{info.file} is damaged"):
        unpack(archive, tmp_path_factory.mktemp("damaged"))


def test_a_released_reference_goes_through_a_bucket_unchanged(replica):
    released = FIXTURES / "format-1" / "parcels"
    publish(replica(), "a", (released, read_manifest(released).version))
    before, after = (
        {file.name: file.read_bytes() for file in one.iterdir()} for one in (released, replica().current_path("a"))
    )
    assert before == after


def test_files_are_stored_once_and_deleted_with_their_last_use(replica, saved, s3, bucket_url, monkeypatch):
    monkeypatch.setattr(repository, "VERSIONS_KEPT", 2)
    models = replica()
    publish(models, "b", saved[3])
    for source in saved:
        publish(models, "a", source)
    assert archived(models, "a") == [saved[3][1], saved[2][1]]
    assert len(stored_files(s3, bucket_url)) == 4


def test_files_left_by_a_crash_are_deleted_and_those_of_others_are_not(replica, saved, s3, bucket_url, monkeypatch):
    publish(replica(), "a", saved[0])
    kept = [*stored_files(s3, bucket_url), "files/2024-01"]
    for key in kept[-1], f"files/{'0' * 64}-abc":
        s3.client(bucket_url.rpartition("/")[2]).put(key, b"x")
    replica().create("b")
    assert len(stored_files(s3, bucket_url)) == 4
    monkeypatch.setattr(catalog, "_ORPHAN_SECONDS", -60)
    replica().create("c")
    assert sorted(stored_files(s3, bucket_url)) == sorted(kept)


def test_concurrent_writers_lose_no_update_and_no_file(replica, saved):
    def work(number):
        models = replica()
        for source in saved:  # All of them add and drop the same files.
            models.create(f"m{number}")
            models.stage(f"m{number}", *source)
            if source != saved[number]:
                models.discard_staged(f"m{number}", source[1])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    models = replica()
    for number, (_, version) in enumerate(saved):
        (path,) = models.version_paths(f"m{number}", version)
        assert latentwatch.load(path).manifest.version == version


def test_a_write_whose_reply_is_lost_keeps_its_files(replica, saved, monkeypatch):
    models, write = replica(), bucket.Bucket.replace
    models.create("a")

    def repeated(*arguments):  # The client sends the request again, and that one fails its condition.
        monkeypatch.setattr(bucket.Bucket, "replace", write)
        write(*arguments)

    monkeypatch.setattr(bucket.Bucket, "replace", repeated)
    models.stage("a", *saved[0])
    assert latentwatch.load(next(replica().version_paths("a", saved[0][1])))


def test_a_store_that_ignores_conditions_is_refused(replica, monkeypatch):
    monkeypatch.setattr(bucket.Bucket, "replace", lambda self, key, contents, _: self._small.put(key, contents))
    with pytest.raises(Conflict, match="ignores conditional writes"):
        replica().create("a")


def test_lost_objects_are_named_and_a_new_fit_mends_files(replica, saved, s3, bucket_url):
    fit(models := replica(), "a", saved[0])
    client = s3.client(bucket_url.rpartition("/")[2])
    client.delete(stored_files(s3, bucket_url))
    assert "manifest.json is missing" in replica().get("a").error
    fit(models, "a", saved[0])
    assert latentwatch.load(replica().current_path("a"))
    for damage, message in (
        (lambda: client.put("catalog.json", b"{"), "damaged"),
        (lambda: client.delete("catalog.json"), "restore"),
    ):
        damage()
        with pytest.raises(Unavailable, match=message):
            replica().create("b")
        assert models.get("a").manifest.version == saved[0][1]


def test_a_removed_monitor_can_be_fetched_by_its_url(bucket_url, saved):
    fit(models := open_repository(bucket_url + "/"), "a", saved[0])
    assert read_manifest(reference_folder(f"{bucket_url}/a")).version == saved[0][1]
    models.remove("a")
    assert read_manifest(reference_folder(f"{bucket_url}/.removed/a")).version == saved[0][1]
    with pytest.raises(BadReference, match="no such reference"):
        reference_folder(f"{bucket_url}/a")


def test_errors_name_their_cause_and_no_secret(replica, saved, s3, bucket_url, monkeypatch):
    fit(replica(), "a", saved[0])
    with pytest.raises(Unavailable, match=r"the bucket of s3://absent/x does not exist"):
        open_repository("s3://absent/x").scan()
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", READER)
    (reader := replica()).archive_version("a", *saved[0])
    assert latentwatch.load(reader.current_path("a"))
    with pytest.raises(Conflict, match="may not write"):
        reader.require_writable("a")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    with pytest.raises(
        Unavailable, match=r"refused the credentials \(SignatureDoesNotMatch\); check them and their \w+$"
    ):
        replica().scan()
    monkeypatch.setenv("AWS_ENDPOINT", endpoint := f"http://127.0.0.1:{free_port()}")
    with pytest.raises(Unavailable, match=f"cannot reach {bucket_url}.*{endpoint}"):
        replica().scan()
    for url in "s3://key:hunter2@models/a", "az://models?sig=hunter2", "ftp://hunter2/a", "s3://":
        with pytest.raises(BadInput) as refusal:
            open_repository(url)
        assert "hunter2" not in str(refusal.value)


def test_an_outage_leaves_what_was_read_and_refuses_changes(replica, saved, s3, monkeypatch, caplog):
    fit(replica(), "a", saved[0])
    monkeypatch.setitem(bucket._SMALL_OBJECTS, "timeout", "1s")
    monkeypatch.setitem(bucket._RETRIES, "max_retries", 0)
    models, version = replica("machine"), saved[0][1]
    wait_for(lambda: _succeeds(lambda: models.current_path("a")), "the first download")
    os.kill(s3.child.process.pid, signal.SIGSTOP)
    try:
        for survivor in models, replica("machine"):  # The second is a process that starts during the outage.
            assert survivor.names() == ["a"]
            assert survivor.get("a").manifest.version == version
            assert latentwatch.load(next(survivor.version_paths("a", version)))
            assert survivor.peek("b") is None
        for refused in models.scan, lambda: models.remove("a"), lambda: next(models.version_paths("a", "unknown")):
            with pytest.raises(Unavailable, match="cannot reach"):
                refused()
    finally:
        os.kill(s3.child.process.pid, signal.SIGCONT)
    wait_for(lambda: _succeeds(models.scan), "the end of the outage")
    assert "cannot reach" in caplog.text


def _succeeds(call):
    with suppress(Unavailable):
        return call()


def test_the_cache_mends_damage_and_evicts_the_least_recently_used(tmp_path):
    contents = {hashlib.sha256(text).hexdigest(): text for text in (b"a" * 100, b"b" * 100, b"c" * 100)}
    cache, downloads, (a, b, c) = FileCache(tmp_path, 250), [], contents

    def fetch(checksum):
        return cache.folder_with({"file": checksum}, lambda one: downloads.append(one) or [contents[one]]) / "file"

    fetch(a).write_bytes(b"damaged")
    assert fetch(a).read_bytes() == contents[a]
    for age, checksum in enumerate([b, a], 2):
        os.utime(fetch(checksum), (time.time() - age * file_cache._IN_USE_SECONDS,) * 2)
    fetch(c)
    assert downloads == [a, a, b, c]
    assert {path.name for path in (tmp_path / "files").iterdir()} == {b, c}
    assert len(list((tmp_path / "references").iterdir())) == 2
    with pytest.raises(BadReference, match="damaged in the bucket"):
        cache.folder_with({"file": a}, lambda _: [b"other"])


def test_downloads_at_the_same_time_do_not_disturb_each_other(tmp_path):
    contents = {hashlib.sha256(b"%d" % number).hexdigest(): b"%d" % number for number in range(150)}
    cache = FileCache(tmp_path, 1 << 20)

    def fetch(checksum):
        return (cache.folder_with({"file": checksum}, lambda one: [contents[one]]) / "file").read_bytes()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(fetch, contents)) == list(contents.values())
