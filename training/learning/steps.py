"""Running a network over bags: one epoch of training, and inference. Memory is bounded whatever the bags' size."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial

import numpy as np
import torch
from torch import Tensor

from training.learning.bags import BagLayout, BagStore, half_precision
from training.learning.devices import upload
from training.learning.examples import Example, Prediction
from training.learning.network import BagNetwork

# A bigger bag is trained on a fresh random sample of this size each epoch. It is always scored whole.
MAX_TRAINING_PATCHES = 2**17
# How many patches go through the network at once. A batch with more adds up its gradient over several passes.
PATCHES_PER_PASS = {"cuda": 3 * 2**17, "cpu": 2**12}


def train_epoch(
    network: BagNetwork,
    optimiser: torch.optim.Optimizer,
    store: BagStore,
    examples: Sequence[Example],
    class_weights: Tensor,
    batch_size: int,
    rng: np.random.Generator,
) -> float:
    """Returns the mean loss. Nothing before that waits for the device."""
    network.train()
    device = store.device
    order = [examples[i] for i in rng.permutation(len(examples))]
    lengths = [min(store.patches(example), MAX_TRAINING_PATCHES) for example in order]
    labels = upload(torch.tensor([example.label for example in order]), device)
    weights = class_weights[labels]
    total = torch.zeros((), device=device)
    # Batches of near-equal size: a last batch of one bag would make a full step on that bag alone.
    batches = np.array_split(np.arange(len(order)), -(-len(order) // batch_size))
    with closing(store.stream(order)) as files:
        for batch in batches:
            for part in _passes(lengths, int(batch[0]), int(batch[-1]) + 1, PATCHES_PER_PASS[device.type]):
                features = torch.cat([piece for e in order[part] for piece in _sample(store, e, files, rng)])
                layout = BagLayout(lengths[part], device)
                values = layout.pad(_forward(network, features, half_precision(device)))
                loss = (network.losses(values, layout, labels[part]) * weights[part]).sum()
                (loss / len(batch)).backward()
                total += loss.detach()
            optimiser.step()
            optimiser.zero_grad()
    return float(total) / len(order)


@torch.no_grad()
def bag_logits(network: BagNetwork, store: BagStore, examples: Sequence[Example]) -> Tensor:
    """[examples, classes], on the host."""
    network.eval()
    forward, logits = partial(_forward, network, half=half_precision(store.device)), []
    with closing(store.stream(examples)) as files:
        for example in examples:
            values = [store.within_memory(forward, block) for block in _blocks(example, files)]
            logits.append(_pool(network, torch.cat(values)))
    return torch.stack(logits).cpu().double()


@torch.no_grad()
def explained_predictions(
    network: BagNetwork, temperature: float, store: BagStore, examples: Sequence[Example]
) -> Iterator[Prediction]:
    """In float32 on every device, since half precision would tie the ranks of many patches' attention."""
    forward = partial(store.within_memory, partial(_forward, network, half=False))
    with closing(store.stream(examples)) as files:
        for example in examples:
            parts = [(forward(b), b.sum(0, dtype=torch.float32)) for b in _blocks(example, files)]
            values = torch.cat([values for values, _ in parts])
            logits = _pool(network, values).cpu().double()
            attention, evidence = network.explain(values, int(logits.argmax()))
            evidence = (evidence - evidence.mean(1, keepdim=True)) / temperature
            ends = np.cumsum([store.infos[path].patches for path in example.features])[:-1]
            yield Prediction(
                key=example.key,
                probabilities=(logits / temperature).softmax(0).numpy(),
                attention=np.split(attention.cpu().numpy(), ends),
                evidence=np.split(evidence.contiguous().cpu().numpy(), ends),
                embedding=(torch.stack([total for _, total in parts]).sum(0) / len(values)).cpu().numpy(),
            )


def _forward(network: BagNetwork, features: Tensor, half: bool) -> Tensor:
    with torch.autocast(features.device.type, torch.bfloat16, enabled=half):
        return network(features if half else features.float())


def _pool(network: BagNetwork, values: Tensor) -> Tensor:
    layout = BagLayout([len(values)], values.device)
    return network.pool(layout.pad(values), layout)[0]


def _blocks(example: Example, files: Iterator[Tensor]) -> Iterator[Tensor]:
    for _ in example.features:
        features = next(files)
        yield from features.split(PATCHES_PER_PASS[features.device.type])


def _passes(lengths: Sequence[int], start: int, stop: int, limit: int) -> Iterator[slice]:
    """Runs of bags, between `start` and `stop`, of at most `limit` patches or else one bag."""
    patches = 0
    for index in range(start, stop):
        if patches and patches + lengths[index] > limit:
            yield slice(start, index)
            start, patches = index, 0
        patches += lengths[index]
    yield slice(start, stop)


def _sample(store: BagStore, example: Example, files: Iterator[Tensor], rng: np.random.Generator) -> Iterator[Tensor]:
    """The example's next files, thinned one at a time if together they are too big."""
    if store.patches(example) <= MAX_TRAINING_PATCHES:
        yield from (next(files) for _ in example.features)
        return
    sizes = [store.infos[path].patches for path in example.features]
    for size, count in zip(sizes, rng.multivariate_hypergeometric(sizes, MAX_TRAINING_PATCHES), strict=True):
        yield next(files)[upload(torch.from_numpy(rng.choice(size, count, replace=False)), store.device)]
