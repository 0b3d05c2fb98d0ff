"""ResNet-18 and ResNet-50 through `torch.compile`, checked against eager PyTorch.

    python examples/resnet.py

It downloads the weights of timm/resnet18.a1_in1k, and needs huggingface_hub and safetensors for that.
"""

import copy

import torch
import torch.nn.functional as F
from torch import nn

import kgen.torch


class Block(nn.Module):
    """Convolutions of the given (features, window, stride), each with a batch norm, beside a shortcut."""

    def __init__(self, channels, layers, stride):
        super().__init__()
        self.count, self.downsample = len(layers), None
        if stride > 1 or channels != layers[-1][0]:
            features = layers[-1][0]
            shortcut = nn.Conv2d(channels, features, 1, stride, bias=False)
            self.downsample = nn.Sequential(shortcut, nn.BatchNorm2d(features))
        for number, (features, window, step) in enumerate(layers, 1):
            self.add_module(f"conv{number}", nn.Conv2d(channels, features, window, step, window // 2, bias=False))
            self.add_module(f"bn{number}", nn.BatchNorm2d(features))
            channels = features

    def forward(self, x):
        y = self.bn1(self.conv1(x))
        for number in range(2, self.count + 1):
            y = getattr(self, f"bn{number}")(getattr(self, f"conv{number}")(y.relu_()))
        y += x if self.downsample is None else self.downsample(x)
        return y.relu_()


class ResNet(nn.Module):
    """Its parameters have the names that timm's and torchvision's checkpoints use."""

    def __init__(self, depths, bottleneck, width=64, classes=1000):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, width, 7, 2, 3, bias=False), nn.BatchNorm2d(width)
        self.stages, channels = len(depths), width
        for stage, depth in enumerate(depths):
            blocks, inner = [], width * 2**stage
            for stride in [2 if stage else 1] + [1] * (depth - 1):
                narrow = [(inner, 1, 1), (inner, 3, stride), (4 * inner, 1, 1)]
                layers = narrow if bottleneck else [(inner, 3, stride), (inner, 3, 1)]
                blocks.append(Block(channels, layers, stride))
                channels = layers[-1][0]
            self.add_module(f"layer{stage + 1}", nn.Sequential(*blocks))
        self.fc = nn.Linear(channels, classes)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")

    def forward(self, x):
        x = F.max_pool2d(self.bn1(self.conv1(x)).relu_(), 3, 2, 1)
        for stage in range(self.stages):
            x = getattr(self, f"layer{stage + 1}")(x)
        return self.fc(F.adaptive_avg_pool2d(x, 1).flatten(1))


def resnet18():
    return ResNet((2, 2, 2, 2), bottleneck=False)


def resnet50():
    return ResNet((3, 4, 6, 3), bottleneck=True)


def relative_error(got, expected):
    """The norm of the difference over that of `expected`, across lists of tensors."""
    got, expected = (torch.cat([tensor.double().flatten() for tensor in side]) for side in (got, expected))
    return ((got - expected).norm() / expected.norm()).item()


def check_inference(model, images):
    with torch.no_grad():
        expected = model.eval()(images)
        logits = torch.compile(model, backend="kgen", options={"freeze": True})(images)
    error = ((logits - expected).abs().max() / expected.abs().max()).item()
    print(f"inference: the logits differ from eager PyTorch's by {error:.1e} of the largest")
    assert error < 1e-4


def check_training(model, images, labels):
    ours, eager, exact = model.train(), copy.deepcopy(model), copy.deepcopy(model).double()
    for run, x in ((torch.compile(ours, backend="kgen"), images), (eager, images), (exact, images.double())):
        F.cross_entropy(run(x), labels).backward()
    statistics = max(relative_error([a], [b]) for a, b in zip(ours.buffers(), eager.buffers(), strict=True))
    truth = [parameter.grad for parameter in exact.parameters()]
    own, theirs = (relative_error([p.grad for p in net.parameters()], truth) for net in (ours, eager))
    print(f"training: the running statistics differ by {statistics:.1e}")
    print(f"training: against float64, the gradients are off by {own:.1e}, and eager PyTorch's by {theirs:.1e}")
    assert statistics < 1e-4 and own <= 3 * theirs


if __name__ == "__main__":
    import warnings

    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    warnings.simplefilter("error", kgen.torch.FallbackWarning)
    torch.manual_seed(0)
    trained = resnet18()
    trained.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    check_inference(trained, torch.randn(4, 3, 224, 224))
    check_training(resnet50(), torch.randn(4, 3, 224, 224), torch.randint(1000, (4,)))
