"""Learning with an encoder that the service lacks, on a real Redis."""

import asyncio
import sys
import uuid
from functools import partial

import pytest

from latentwatch.core.errors import spell
from latentwatch.data.encoder_cache import ENGLISH_ENCODER, IMAGE_ENCODER, MULTILINGUAL_ENCODER, MissingEncoder
from latentwatch.service.registry import operations, worker
from latentwatch.service.registry.encoder_check import require_encoders
from latentwatch.service.registry.folder_repository import FolderRepository
from latentwatch.service.registry.jobs import DeploymentJob, JobRunner
from latentwatch.service.registry.reconciler import Reconciler, register_first_version
from latentwatch.service.registry.warmup import WarmupOptions, encode_raw_rows
from latentwatch.service.store import MonitorStore, Store
from latentwatch.service.store.deployments import LEARNING
from latentwatch.service.store.monitor import AppendRequest, pack_chunks
from support.contents import GERMAN

TEXT = {"prompt": "text"}
QUICK = {"rows": 100, "window": 10, "detector": "god2ks", "flow": "identity", "projections": 4, "types": TEXT}


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """Make a Hugging Face cache that has the English encoder, and a download of the other that was interrupted."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    for name, more in (ENGLISH_ENCODER, ["tokenizer.json"]), (MULTILINGUAL_ENCODER, []):
        model = tmp_path / "hub" / f"models--{name.replace('/', '--')}"
        for file in "refs/main", *(f"snapshots/abc/{one}" for one in ("config.json", "model.safetensors", *more)):
            (model / file).parent.mkdir(parents=True, exist_ok=True)
            (model / file).write_text("abc")
    (models := tmp_path / "models").mkdir()
    return models


@pytest.mark.parametrize(
    ("options", "lacking"),
    [
        ({}, None),
        ({"types": TEXT}, None),
        ({"encoder": "auto"}, None),
        ({"types": {"photo": "image"}, "encoder": {"Photo": "none"}}, None),
        ({"types": TEXT | {"photo": "image"}}, IMAGE_ENCODER),
        ({"types": TEXT, "encoder": MULTILINGUAL_ENCODER}, MULTILINGUAL_ENCODER),
        ({"encoder": "/a/folder"}, "/a/folder"),
    ],
)
def test_an_encoder_is_required_unless_some_rows_could_do_without_it(cache, options, lacking):
    check = partial(require_encoders, FolderRepository(cache), WarmupOptions(**options))
    if lacking:
        with pytest.raises(MissingEncoder, match=f"lacks the encoder {lacking}\\. "):
            check()
    else:
        assert check() is None


def test_learning_refuses_at_once_or_keeps_its_rows_if_an_encoder_is_missing(cache, redis_url, monkeypatch):
    monkeypatch.setattr(JobRunner, "run", lambda _, job: asyncio.to_thread(worker.run_job, job))

    async def scenario():
        store, repository = Store(redis_url), FolderRepository(cache)
        monitor = MonitorStore(store, uuid.uuid4().hex)
        new_job = partial(DeploymentJob, models=str(cache), redis=redis_url, cluster=False, device="cpu")
        reconciler = Reconciler(repository, store, new_job, lease=600)

        async def fitted():
            async with asyncio.timeout(300):
                while not (state := await monitor.snapshot()).change or state.change.is_pending:
                    await reconciler.catch_up()
                    await asyncio.sleep(0.05)
            return state

        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, "transformers", None)
            with pytest.raises(MissingEncoder) as caught:
                await operations.learn(repository, monitor, WarmupOptions(**QUICK))
        assert "latentwatch[encoders]" in spell(caught.value, "http")
        assert not repository.exists(monitor.name)

        await operations.learn(repository, monitor, WarmupOptions(**QUICK))
        await register_first_version(repository, monitor)
        rows = [{"prompt": f"{GERMAN[row * 7 % len(GERMAN)]} {row}"} for row in range(100)]
        await monitor.append(AppendRequest(chunks=pack_chunks(encode_raw_rows(rows, None))), LEARNING, 600)
        problem = (await fitted()).problems["learning_failed"]
        assert MULTILINGUAL_ENCODER in problem
        assert "keeps the rows" in problem

        await operations.learn(repository, monitor, WarmupOptions(**QUICK, encoder="none"))
        state = await fitted()
        assert (state.change.state, state.rows, (await monitor.served_manifest()).rows) == ("done", 100, 100)
        await store.close()

    asyncio.run(scenario())
