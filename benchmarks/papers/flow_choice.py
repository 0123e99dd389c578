"""Each flow on each kind of data, beside the one that `auto` takes."""

import numpy as np
import torch

import latentwatch
from datasets import embeddings, images, population
from latentwatch.data.sources import batch_from
from latentwatch.detection.preprocessing import Latents
from papers.protocol import separation, verdict_scores
from papers.recipes import Run
from papers.signals import RECIPE, segments

COMPARED = "whiten", "realnvp", "spline", "glow"
_ROWS, _TESTED, _BATCH = 6000, 1000, 5


def _cases(run: Run) -> dict[str, tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Rows to fit, fresh members, and strangers that no other table here uses."""
    rng, gamma = np.random.default_rng(0), population(run.data, "magic_gamma")
    fashion = np.load(run.data / "images" / "fashion_mnist_train.npz")
    shirts = fashion["y"] == 6
    whole = {
        "Table: MAGIC gamma rays / hadrons": (gamma.rows.to_numpy(), gamma.strangers.to_numpy()),
        "Embeddings: Banking77 / out of scope": (embeddings(run.data, "x"), embeddings(run.data, "out_of_scope")),
        "Images: Fashion-MNIST / its shirts": (images(run.data, "fashion_mnist_train")[~shirts], fashion["x"][shirts]),
    }
    cases = {
        name: (*np.split(rng.permutation(rows)[: _ROWS + _TESTED], [_ROWS]), rng.permutation(strangers)[:_TESTED])
        for name, (rows, strangers) in whole.items()
    }
    return cases | {
        "Signal: NSW / Victoria demand": (*segments(run, "NSW demand"), segments(run, "Victoria demand")[1])
    }


@torch.no_grad()
def compare_flows(run: Run, _: str) -> dict:
    found = {}
    for name, (rows, members, strangers) in _cases(run).items():
        segment = RECIPE["segment"] if name.startswith("Signal") else 1
        rows, tested = (some.ravel() if segment > 1 else some for some in (rows, members))
        chosen = latentwatch.fit(rows, window=_BATCH, segment=segment)
        found[name] = {"auto": chosen.manifest.flow}
        for flow in COMPARED:
            same = flow == chosen.manifest.flow
            reference = chosen if same else latentwatch.fit(rows, window=_BATCH, segment=segment, flow=flow)
            fitted = reference.fitted
            items = fitted.preprocessor.kind.to_items(batch_from(reference.manifest.schema, tested))
            encoded = fitted.preprocessor(items, 1)
            loss = Latents.of(fitted.flow, fitted.preprocessor.flow_inputs(encoded, "spread")).loss.mean()
            auroc, _ = separation(*(verdict_scores(reference, some, _BATCH) for some in (members, strangers)))
            found[name][flow] = [float(loss) / fitted.flow.width, auroc]
    return found
