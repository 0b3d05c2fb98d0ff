"""Train the classic two-convolution network on Fashion-MNIST, with the whole step on the device.

    python examples/fashion_mnist.py [FOLDER]

FOLDER holds the four idx .gz files. The default is where Debian's dataset-fashion-mnist puts them.
"""

import copy
import gzip
import sys
import warnings
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import kgen.torch

BATCH = 100


def network(dropout=True, width=32, size=28):
    return nn.Sequential(
        nn.Conv2d(1, width, 3),
        nn.ReLU(),
        nn.Conv2d(width, 2 * width, 3),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Dropout(0.25 * dropout),
        nn.Flatten(),
        nn.Linear(2 * width * (size // 2 - 2) ** 2, 4 * width),
        nn.ReLU(),
        nn.Dropout(0.5 * dropout),
        nn.Linear(4 * width, 10),
        nn.LogSoftmax(1),
    )


def load(folder, part):
    def read(name, header):
        return torch.tensor(np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header))

    pixels, labels = read(f"{part}-images-idx3-ubyte.gz", 16), read(f"{part}-labels-idx1-ubyte.gz", 8)
    return (pixels.reshape(-1, 1, 28, 28) / 255 - 0.286) / 0.353, labels.long()


def check_first_losses(model, batches):
    """An ordinary training loop, compiled and eager, from the same weights."""
    eager, losses = copy.deepcopy(model), []
    for run in (torch.compile(model, backend="kgen"), eager):
        optimizer = torch.optim.SGD(run.parameters(), lr=0.01)
        losses.append([])
        for images, labels in batches:
            optimizer.zero_grad()
            loss = F.nll_loss(run(images), labels)
            loss.backward()
            optimizer.step()
            losses[-1].append(loss.item())
    difference = np.abs(np.subtract(*losses)).max()
    print(f"the first {len(batches)} losses differ from eager PyTorch's by {difference:.1e}")
    assert difference < 1e-4


def train(model, batches, lr=3e-3):
    """One pass, at a rate that rises and then falls."""
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, lr, total_steps=len(batches))
    step = kgen.torch.train_step(lambda images, labels: F.nll_loss(model(images), labels), optimizer)
    for number, batch in enumerate(batches):
        loss = step(*batch)
        schedule.step()
        if number % 100 == 0:
            print(f"step {number}: loss {loss:.3f}", flush=True)


@torch.no_grad()
def accuracy(model, batches):
    classify = torch.compile(model.eval(), backend="kgen", fullgraph=True, options={"freeze": True})
    return torch.cat([classify(images).argmax(1) == labels for images, labels in batches]).float().mean().item()


def in_batches(images, labels):
    return list(zip(images.split(BATCH), labels.split(BATCH), strict=True))


if __name__ == "__main__":
    warnings.simplefilter("error", kgen.torch.FallbackWarning)
    torch.manual_seed(0)
    folder = Path(sys.argv[1] if sys.argv[1:] else "/usr/share/datasets/fashion-mnist")
    training = in_batches(*load(folder, "train"))
    check_first_losses(network(dropout=False), training[:20])
    train(model := network(), training)
    score = accuracy(model, in_batches(*load(folder, "t10k")))
    print(f"test accuracy {score:.1%}")
    assert score >= 0.88
