"""The keys of `[[sources]]`, and their secrets."""

import re
import sys

import pytest

from latentwatch.core.errors import BadInput
from latentwatch.service.runtime.settings import Settings, read_settings
from latentwatch.service.sources.kafka import KafkaClient
from latentwatch.service.sources.settings import check_usable
from support import ROOT

SOURCE, SASL = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/integrations/kafka.md").read_text(), re.DOTALL)
SOURCE = SOURCE.replace("broker:9092", "127.0.0.1:1")


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "serve.toml").write_text(text)
        return read_settings(tmp_path / "serve.toml", {})

    return read


def test_the_options_of_the_manual_reach_the_child_process(read, monkeypatch):
    settings = read(SOURCE + SASL + '"ssl.key.password" = "hunter2"\nenable.ssl.certificate.verification = true')
    with pytest.raises(BadInput, match=r"`sasl\.password` names an environment variable that is unset"):
        check_usable(settings.sources)
    monkeypatch.setenv("KAFKA_PASSWORD", "hunter3")
    options = Settings.model_validate_json(settings.model_dump_json(exclude_unset=True)).sources[0].read_options()
    assert (options["sasl.password"], options["ssl.key.password"]) == ("hunter3", "hunter2")
    assert (options["security.protocol"], options["enable.ssl.certificate.verification"]) == ("SASL_SSL", "true")
    assert "hunter" not in repr(settings)


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ('formt = "avro"', "did you mean `format`"),
        ('sasl.password = "hunter2"', r"go under \[sources.options\]"),
        ('format = "avro"', "`schema_registry`"),
        ('format = "avro"\nschema_registry = "me:hunter2@host"', "must be a URL"),
        ('carries = "labels"\nformat = "open-inference"', "labels have the format"),
        ("options.enable.auto.commit = true", "cannot be changed"),
        ('options."group.id" = "g"', "own key `group`"),
        ('options.sasl.password = ["hunter2"]', "give the secret as text"),
        (SOURCE, "the same topic to the same monitor"),
        (f'group = "g"\n{SOURCE.replace("churn", "other")}group = "g"', "the same `group`"),
    ],
)
def test_a_wrong_key_is_named(read, more, words):
    with pytest.raises(BadInput, match=words) as raised:
        check_usable(read(SOURCE + more).sources)
    assert "hunter2" not in str(raised.value)


def test_an_option_that_librdkafka_refuses_is_named_without_its_secret(read, monkeypatch):
    monkeypatch.setenv("MISPLACED", "hunter2")
    with pytest.raises(BadInput, match=r'"\*\*\*".*security\.protocol'):
        KafkaClient(read(SOURCE + 'options.security.protocol = { env = "MISPLACED" }').sources[0])


def test_a_missing_extra_is_one_line(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "confluent_kafka", None)
    check_usable(())
    with pytest.raises(BadInput, match=r"pip install 'latentwatch\[kafka\]'$"):
        check_usable(read(SOURCE).sources)
