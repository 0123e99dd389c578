"""The whole path on real data: fit, serve, then healthy, faulty and healthy rows over HTTP."""

import tempfile
from pathlib import Path

import datasets
import latentwatch
from common import parser, print_header, print_row
from latentwatch.cli.send import send_rows
from latentwatch.service.runtime.harness import LocalReceiver, LocalService

WINDOW = 256


def stories(data: Path) -> dict[str, tuple]:
    """By monitor: the reference, options for `fit`, healthy rows and faulty rows."""
    train, test = datasets.table(data, "adult_train"), datasets.table(data, "adult_test")
    minutes = test.assign(hours_per_week=test.hours_per_week * 60)
    six = ["age", "fnlwgt", "education_num", "capital_gain", "capital_loss", "hours_per_week"]
    sentences = datasets.embeddings(data, "x")
    clothes, other_clothes, digits = (
        datasets.images(data, n) for n in ("fashion_mnist_train", "fashion_mnist_test", "mnist_test")
    )
    return {
        "adult": (train, {"ignore": ["income"]}, test.drop(columns="income"), minutes),
        "adult-ddks": (train[six], {"detector": "ddks"}, test[six], minutes[six]),
        "banking77": (sentences[:8000], {}, sentences[8000:], datasets.embeddings(data, "out_of_scope")),
        "fashion-mnist": (clothes, {}, other_clothes, digits),
    }


def play(service: LocalService, name: str, healthy, faulty) -> None:
    def send(rows) -> tuple[int, list[dict]]:
        """Whole windows only, so that each is all healthy or all faulty."""
        send_rows(service.url, name, rows[: len(rows) // WINDOW * WINDOW])
        return service.settled(name)["windows_total"], service.get(name, "/incidents")["incidents"]

    onset, before = send(healthy)
    recovery, _ = send(faulty)
    _, incidents = send(healthy)
    last = incidents[0]
    delays = last["opened_window"] - onset + 1, last["resolved_window"] - recovery + 1
    print_row(
        name,
        f"{len(before)} in {onset} windows",
        len(incidents) - len(before),
        *delays,
        last["summary"].split(";")[0],
    )


def main() -> None:
    plan = stories(parser(__doc__).parse_args().data)
    with tempfile.TemporaryDirectory() as folder, LocalReceiver() as receiver:
        for name, (rows, options, _, _) in plan.items():
            latentwatch.fit(rows, window=WINDOW, **options).save(Path(folder, "models", name))
        with LocalService(Path(folder, "models"), Path(folder, "state"), f"--webhook={receiver.url}") as service:
            print_header(
                "Monitor",
                "Incidents while healthy",
                "On the fault",
                "Windows to page",
                "To resolve",
                "Message",
            )
            for name, (_, _, healthy, faulty) in plan.items():
                play(service, name, healthy, faulty)
            receiver.event(2 * len(plan) - 1)
            print(f"\nWebhooks: {', '.join(event['type'] for event in receiver.events)}")


if __name__ == "__main__":
    main()
