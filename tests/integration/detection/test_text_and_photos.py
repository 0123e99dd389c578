"""Raw text and photos, through the smallest real encoders."""

import json
import re
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageFilter

import latentwatch
from latentwatch.backtest import replay
from latentwatch.core.errors import BadInput, BadReference, spell
from latentwatch.data.sources import batch_from
from latentwatch.detection import refit
from latentwatch.detection.content import words
from latentwatch.detection.content.encoder import PRECISION_VARIABLE, import_transformers
from latentwatch.detection.fitting.contents import without_downloads
from support.contents import GERMAN, IMAGE_ENCODER, OFF_TOPIC, TEXT_ENCODER, mixed, photo_file, pixels, prompts

WINDOW = 64
KNOWN, FRESH = prompts(600, 0), prompts(600, 1)


def traffic(windows, seed=0):
    return np.random.default_rng(seed).choice(FRESH, windows * WINDOW).tolist()


def opened(reference, cells):
    rows = pd.DataFrame({reference.manifest.schema.contents[0].name: cells})
    return [incident for incident in replay(reference, rows).changes if incident.is_open]


def encoder_of(reference):
    return reference.fitted.contents.columns[0].encoder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("models") / "prompts"


@pytest.fixture(scope="module")
def reference(folder):
    fitted = latentwatch.fit(pd.DataFrame({"prompt": KNOWN}), window=WINDOW)
    fitted.save(folder)
    return latentwatch.load(folder)


def test_english_text_gets_the_small_encoder_and_healthy_prompts_open_nothing(reference):
    assert [one.name for one in reference.manifest.schema.encoders] == [TEXT_ENCODER]
    assert not opened(reference, FRESH)
    assert not opened(reference, KNOWN)
    assert not words.are_english([*KNOWN[:50], *GERMAN * 2, *(f"{one} {one} und danke sehr" for one in GERMAN)])


def test_the_embeddings_are_those_of_the_published_model(reference):
    from transformers import AutoModel, AutoTokenizer

    texts = [*OFF_TOPIC[:3], "hi", "a long prompt " * 200]
    tokens = AutoTokenizer.from_pretrained(TEXT_ENCODER)(texts, padding=True, truncation=True, max_length=256)
    tokens = {key: torch.tensor(value) for key, value in tokens.items()}
    with torch.no_grad():
        states = AutoModel.from_pretrained(TEXT_ENCODER)(**tokens).last_hidden_state
    expected = torch.nn.functional.normalize((states * tokens["attention_mask"][..., None]).sum(1)).numpy()
    assert (encoder_of(reference)(texts) * expected).sum(1).min() > 0.999


@pytest.mark.parametrize(
    ("fault", "told"),
    [
        (lambda rows: mixed(rows, OFF_TOPIC, 0.25), r"2\d% of rows are unlike the reference"),
        (lambda rows: mixed(rows, GERMAN, 0.25), "25% of rows seem to be in another language"),
        (lambda rows: mixed(rows, ["Какая сегодня погода"], 0.25), "25% of rows are in Cyrillic script"),
        (lambda rows: mixed(rows, [one for one in FRESH if "loan" in one], 1), "texts about '[^']*loan"),
        (lambda rows: [""] * len(rows), "100% of rows are empty"),
        (lambda rows: [row[:16] for row in rows], "exactly 16 characters, as if they were cut off"),
    ],
    ids=["off topic", "German", "Russian", "one topic", "empty", "cut off"],
)
def test_each_fault_pages_once_in_words_that_say_which_it_was(reference, fault, told):
    faulty = fault(traffic(8))
    (incident,) = opened(reference, [*traffic(2, seed=1), *faulty])
    assert (incident.severity, incident.features[0].name) == ("critical", "prompt")
    assert incident.opened_window < 2 + 3
    assert re.search(told, incident.summary)
    everything = repr([incident, reference.test(faulty[:WINDOW]), reference.manifest])
    assert not [text for text in {*faulty, *KNOWN} if text and text in everything]


def test_typical_words_never_tell_what_one_person_wrote(reference):
    private = [f"Alice Baker at alice@example.com has zyxomatosis, claim {number}" for number in range(50)]
    texts = [*private, *(f"my divorce is on day {day}" for day in range(9)), *KNOWN[:200]]
    groups = np.arange(len(texts)) >= len(private) + 9
    names = words.typical_words(texts, groups.astype(int), 2, encoder_of(reference).is_common_word)
    assert names[0] == "claim"


def test_novelty_rejects_off_topic_prompts_and_takes_chat_messages(reference):
    p_values = reference.novelty(FRESH)
    assert np.mean(p_values <= 0.1) == pytest.approx(0.1, abs=4 * (0.09 * 2 / 600) ** 0.5)
    assert reference.novelty(OFF_TOPIC).max() <= 0.01
    assert reference.novelty({"messages": [{"role": "user", "content": FRESH[0]}]}) == pytest.approx(p_values[0])
    assert reference.novelty({"prompt": ""}) == pytest.approx(1 / 601)


def test_an_example_stands_beside_its_nearest_row(reference):
    kind = reference.fitted.preprocessor.kind
    items = kind.to_items(batch_from(reference.manifest.schema, ["someone stole my credit card", None]))
    stolen, empty = kind.examples(items, [0, 1])
    assert (stolen.shown, KNOWN[stolen.nearest_row]) == ("someone stole my credit card", stolen.nearest)
    assert "card was stolen" in stolen.nearest
    assert (empty.state, empty.shown, empty.nearest) == ("blank", None, None)


def test_a_reference_stays_quiet_at_the_other_precision(reference, folder, monkeypatch):
    monkeypatch.setenv(PRECISION_VARIABLE, "float32" if encoder_of(reference).dtype == torch.bfloat16 else "bfloat16")
    other = latentwatch.load(folder)
    assert encoder_of(other) is not encoder_of(reference)
    assert not opened(other, [*FRESH[:128], *KNOWN[:128]])
    assert np.abs(other.novelty(FRESH[:128]) - reference.novelty(FRESH[:128])).mean() < 0.02


def test_the_weights_are_stored_once_loaded_once_and_checked(reference, folder, tmp_path):
    reference.save(second := folder.with_name("second"))
    (name,) = (one.file for one in reference.manifest.schema.encoders)
    assert (second / name).samefile(folder / name)
    assert encoder_of(latentwatch.load(second)) is encoder_of(reference)
    shutil.copytree(second, tmp_path / "copy", ignore=shutil.ignore_patterns(name))
    with pytest.raises(BadReference, match="which holds the encoder"):
        latentwatch.load(tmp_path / "copy")
    (tmp_path / "copy" / name).write_bytes(b"cut short")
    with pytest.raises(BadReference, match="is damaged"):
        latentwatch.load(tmp_path / "copy")


def test_the_service_refits_with_its_own_weights_and_never_downloads(reference, folder, monkeypatch):
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: pytest.fail("it downloaded"))
    batch = batch_from(reference.manifest.schema, FRESH[:300])
    with without_downloads(lambda: [folder]):
        assert refit(reference.manifest, batch).manifest.schema.encoders == reference.manifest.schema.encoders
        for name in "intfloat/e5-small-v2", str(folder):
            with pytest.raises(BadInput, match=r"never downloads|cannot download"):
                latentwatch.fit(KNOWN, encoder=name)


def test_one_line_says_what_to_do_without_the_extra_the_network_or_a_model(monkeypatch, tmp_path):
    def refusal(encoder):
        with pytest.raises(BadInput) as caught:
            latentwatch.fit(KNOWN, encoder=encoder)
        assert "\n" not in str(caught.value)
        return spell(caught.value, "cli")

    def offline(*_, **__):
        raise ConnectionError

    (tmp_path / "config.json").write_text(json.dumps({"model_type": "bert"}))
    (tmp_path / "pytorch_model.bin").write_bytes(b"a pickle")
    assert re.search("cannot use .* as an encoder: .*safetensors", refusal(tmp_path))
    monkeypatch.setattr("huggingface_hub.snapshot_download", offline)
    assert re.search("cannot download .* --encoder none", refusal("some/model"))
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert re.search(r"latentwatch\[encoders\].* --encoder none", refusal("auto"))


def test_a_folder_that_lacks_its_tokenizer_or_some_weights_is_refused(tmp_path):
    transformers = import_transformers()
    config = transformers.BertConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8)
    transformers.BertModel(config).save_pretrained(tmp_path)
    with pytest.raises(BadInput, match="tokenizer"):
        latentwatch.fit(KNOWN, encoder=tmp_path)
    config.num_hidden_layers = 2
    config.save_pretrained(tmp_path)
    with pytest.raises(BadInput, match="lack 16 of its weights"):
        latentwatch.fit(KNOWN, encoder=tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(BadInput, match="cannot use"):
        latentwatch.fit(KNOWN, encoder=tmp_path)


def test_without_an_encoder_length_emptiness_and_script_are_watched_and_no_text_is_kept(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "transformers", None)
    rows = pd.DataFrame({"prompt": KNOWN, "latency": np.random.default_rng(0).normal(size=len(KNOWN))})
    latentwatch.fit(rows, types={"prompt": "text"}, encoder="none", window=WINDOW, flow="identity").save(tmp_path)
    plain = latentwatch.load(tmp_path)
    assert not any(b"password" in path.read_bytes() for path in tmp_path.iterdir())
    for text, told in (None, "are empty"), ("my card " * 200, "unusually long"), ("我的卡丢了", "Chinese or Japanese"):
        (incident,) = [one for one in replay(plain, rows.assign(prompt=text)).changes if one.is_open]
        assert (incident.severity, told in incident.summary) == ("critical", True)


@pytest.mark.parametrize(
    ("fault", "told"),
    [
        (lambda image: photo_file(image.filter(ImageFilter.GaussianBlur(1.5))), "blurred"),
        (lambda image: photo_file(np.asarray(image)[..., ::-1].copy()), "much blue|little red"),
        (lambda image: photo_file(image)[:200], "100% of rows hold a file that cannot be read"),
        (lambda image: photo_file(image.resize((128, 96), Image.Resampling.NEAREST)), "unusually large"),
    ],
    ids=["blur", "swapped channels", "corrupt", "size"],
)
def test_the_plain_faults_of_photos_page_without_an_encoder(plain_photos, fault, told):
    (incident,) = opened(plain_photos, [fault(Image.fromarray(pixels(1000 + seed))) for seed in range(96)])
    assert incident.severity == "critical"
    assert re.search(told, incident.summary)


@pytest.fixture(scope="module")
def plain_photos():
    rows = pd.DataFrame({"photo": [photo_file(pixels(seed)) for seed in range(300)]})
    return latentwatch.fit(rows, types={"photo": "image"}, encoder="none", window=32)


def test_a_folder_of_photos_goes_through_an_encoder_and_its_corrupt_files_are_counted_and_named(tmp_path):
    for name, count, first in ("known", 48, 0), ("new", 12, 100):
        (tmp_path / name).mkdir()
        for seed in range(first, first + count):
            (tmp_path / name / f"{seed}.png").write_bytes(photo_file(pixels(seed)))
    for number in range(4):
        (tmp_path / "new" / f"broken-{number}.jpg").write_bytes(b"not a photo")
    reference = latentwatch.fit(tmp_path / "known", encoder="auto", window=8)
    assert [one.name for one in reference.manifest.schema.encoders] == [IMAGE_ENCODER]
    verdict = reference.test(tmp_path / "new")
    assert "image: 25% of rows hold a file that cannot be read" in verdict.summary
    assert {one.id for one in verdict.unusual_rows} == {f"broken-{number}.jpg" for number in range(4)}
    stripes = Image.fromarray(np.tile(np.uint8([0, 0, 255, 255]), (48, 16)))
    assert reference.novelty(stripes) <= 0.1
    assert reference.novelty(b"not a photo") == pytest.approx(1 / 49)
