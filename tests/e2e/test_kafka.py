"""The example of the page on Kafka, with `serve` itself."""

import numpy as np
import pandas as pd

from latentwatch.service.runtime.harness import LocalService, wait_for
from latentwatch.service.runtime.harness_kafka import LocalKafka
from support.pages import example
from support.serving import cheap_reference, metric


def test_the_example_stores_its_row_and_an_outage_is_a_problem(tmp_path, redis_url):
    rng = np.random.default_rng(0)
    customers = pd.DataFrame({"age": rng.normal(40, 9, 500), "plan": rng.choice(["free", "pro"], 500)})
    cheap_reference(customers).save(tmp_path / "models" / "churn")
    with LocalKafka() as brokers:
        config, program = (
            example("integrations/kafka.md", language).replace("broker:9092", brokers.servers)
            for language in ("toml", "python")
        )
        (tmp_path / "serve.toml").write_text(config)
        brokers.create_topic("inference", 3)
        flags = f"--config={tmp_path}/serve.toml", f"--redis={redis_url}", "--role=api"
        with LocalService(tmp_path / "models", tmp_path / "state", *flags) as service:
            exec(program, {})
            exec(program.replace("41", "'old'"), {})
            wait_for(lambda: metric(service, "source_messages_total", source="inference") == 2, "both messages")
            assert service.get("churn")["rows_total"] == 1
            assert "'age'" in service.get("churn")["sources"]["inference"]["last_skipped"]
            assert [metric(service, f"source_{name}") for name in ("lag_messages", "skipped_messages_total")] == [0, 1]

            brokers.control("broker_set_down", -1)
            wait_for(lambda: metric(service, "problem", kind="failing_source"), "the problem")
            assert "Kafka cannot be reached" in service.get("churn")["problems"][0]["message"]
            assert metric(service, "source_lag_messages") is None
            brokers.control("broker_set_up", -1)
            wait_for(lambda: not service.get("churn")["problems"], "the recovery")
