"""Whole models through `torch.compile(backend="kgen")`, beside PyTorch on the same device. Weights are seeded.

    python benchmarks/pytorch_models.py [--jobs 12] [--tune SECONDS] [--only WORD ...] [--tiny]

Each case has a process and an empty cache of its own. With several jobs they compile at once, but are timed in turn.
kgen's batches start on the host. PyTorch's are on its device already, except in the cases that say "from host".
On a CPU, the inference model is ResNet-18.
"""

import argparse
import contextlib
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from pathlib import Path

# Task, runner, and the runner that it is compared with.
CASES = [
    ("train", "kgen", "eager"),
    ("decode", "kgen", "eager"),
    ("infer", "kgen", "eager"),
    ("train", "eager", None),
    ("decode", "eager", None),
    ("infer", "eager", None),
    ("infer", "kgen default mode", "eager"),
    ("train", "kgen default mode", "eager"),
    ("infer", "kgen tf32", "eager tf32"),
    ("train", "kgen tf32", "eager tf32"),
    ("infer", "eager tf32", None),
    ("train", "eager tf32", None),
    ("infer", "eager from host", "eager"),
    ("train", "eager from host", "eager"),
    ("infer", "inductor", "eager"),
    ("train", "inductor", "eager"),
    ("decode", "inductor", "eager"),
]
TOKENS = 64


def resnet_case(task, runner, place, options, arguments):
    import torch

    import kgen.torch

    sys.path.append(str(Path(__file__).parent.parent / "examples"))
    import resnet

    is_small = task == "infer" and kgen.runtime.device.find_device().is_cpu
    model = resnet.ResNet([1], True, 4) if arguments.tiny else resnet.resnet18() if is_small else resnet.resnet50()
    model.to(place).train(task == "train")
    size = 16 if arguments.tiny else 224
    batch = torch.randn(arguments.batch, 3, size, size), torch.randint(1000, (arguments.batch,))
    images, labels = batch if "from host" in runner else (tensor.to(place) for tensor in batch)
    optimizer, loss = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9), torch.nn.CrossEntropyLoss()
    if task == "train" and runner in ("kgen", "kgen tf32"):
        step = kgen.torch.train_step(lambda x, y: loss(model(x), y), optimizer, **options)
        return lambda: step(images, labels).item()
    run = compiled(model, runner, options)

    def train():
        optimizer.zero_grad()
        (value := loss(run(images.to(place)), labels.to(place))).backward()
        optimizer.step()
        return value.item()

    return train if task == "train" else torch.no_grad()(lambda: run(images.to(place)).cpu())


def decode_case(task, runner, place, options, arguments):
    """SmolLM2-135M's architecture. Eager PyTorch keeps its default cache; the compilers get a static one."""
    import torch
    import transformers

    width, layers, words = (36, 1, 50) if arguments.tiny else (576, 30, 49152)
    sizes = {"hidden_size": width, "intermediate_size": width * 8 // 3, "num_hidden_layers": layers}
    config = transformers.LlamaConfig(
        **sizes, num_attention_heads=9, num_key_value_heads=3, vocab_size=words, tie_word_embeddings=True
    )
    model = transformers.LlamaForCausalLM(config).to(place).eval()
    model.generation_config.eos_token_id = None
    prompt, cache = torch.tensor([[1]], device=place), None
    if runner != "eager":
        cache = transformers.StaticCache(config, TOKENS + 1)
        cache.early_initialization(1, 3, width // 9, torch.float32, torch.device(place))
        model.forward = compiled(model.forward, runner, options)

    def decode():
        if cache is not None:
            cache.reset()
        settings = {"max_new_tokens": TOKENS, "do_sample": False, "disable_compile": True}
        return model.generate(prompt, past_key_values=cache, **settings).cpu()

    return decode


def compiled(model, runner, options):
    import torch

    if runner.startswith("kgen"):
        return torch.compile(model, backend="kgen", options={**options, "freeze": "default" not in runner})
    return torch.compile(model) if runner == "inductor" else model


def seconds_of(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def count_kgens_time():
    """Gives a list that gets the seconds of each graph's set-up and run: tracing, builds, transfers and kernels."""
    from kgen.torch.optimizers import Updater
    from kgen.torch.program import Program

    def counted(method):
        def call(*arguments):
            start, result = time.perf_counter(), method(*arguments)
            spent.append(time.perf_counter() - start)
            return result

        return call

    spent = []
    for owner, name in ((Program, "__init__"), (Program, "__call__"), (Updater, "__call__")):
        setattr(owner, name, counted(getattr(owner, name)))
    return spent


def measure(task, runner, arguments, folder, turn):
    os.environ |= {
        name: f"{folder}/{name}" for name in ("KGEN_CACHE_DIR", "CUDA_CACHE_PATH", "TORCHINDUCTOR_CACHE_DIR")
    }
    import torch

    import kgen.torch
    from kgen.runtime.stream import choose_stream

    stream, is_kgen = choose_stream(), runner.startswith("kgen")
    place = "cpu" if is_kgen or stream.device.is_cpu else "cuda"
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, "tf32" in runner
    options = {"precision": "tf32"} if "tf32" in runner else {}
    call = (decode_case if task == "decode" else resnet_case)(task, runner, place, options, arguments)
    spent, notes = count_kgens_time(), []
    with kgen.tuning(budget=arguments.tune) if is_kgen and arguments.tune else contextlib.nullcontext():
        with turn if runner.startswith("eager") or arguments.tune else contextlib.nullcontext():
            first = seconds_of(call)
        notes.append(f"first result {first:.1f} s" + f", kgen's share {sum(spent):.1f} s" * is_kgen)
        if "warm" in runner:
            return None, notes
        call()
        if place == "cuda":  # cuDNN's trials are not part of the model's needs
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        with turn:
            seconds = statistics.median(seconds_of(call) for _ in range(3 if task == "decode" else 9))
    if is_kgen or place == "cuda":
        memory = stream._pool.managed_bytes if is_kgen else torch.cuda.max_memory_reserved()
        notes.append(f"{memory / 2**20:.0f} MiB in its pool")
    return seconds, notes


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--tune", type=float, default=0, help="seconds of tuning in each of kgen's cases")
    parser.add_argument("--only", nargs="+", help="the cases to run, such as 'infer kgen' 'infer eager'")
    parser.add_argument("--tiny", action="store_true", help="toy models, to try the script")
    arguments, spawn = parser.parse_args(), multiprocessing.get_context("spawn")
    cases = [case for case in CASES if not arguments.only or " ".join(case[:2]) in arguments.only]
    times, pending = {}, {}
    pool = ProcessPoolExecutor(arguments.jobs, spawn, max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as root, spawn.Manager() as manager, pool:
        turn = manager.Lock()

        def start(task, runner):
            folder = f"{root}/{task}-{runner.replace(' warm cache', '').replace(' ', '-')}"
            pending[pool.submit(measure, task, runner, arguments, folder, turn)] = task, runner

        while cases or pending:
            while cases and len(pending) < arguments.jobs:
                start(*cases.pop(0)[:2])
            for done in wait(pending, return_when=FIRST_COMPLETED).done:
                task, runner = pending.pop(done)
                seconds, notes = (None, [f"failed: {done.exception()!r}"]) if done.exception() else done.result()
                if seconds:
                    times[task, runner] = seconds
                    notes.insert(
                        0, f"{TOKENS / seconds:.1f} tokens/s" if task == "decode" else f"{seconds * 1e3:.1f} ms"
                    )
                    cases += [(task, "kgen warm cache")] * (runner == "kgen")
                print(f"{task} {runner}: {'; '.join(notes)}", flush=True)
                for own, other in ((own, other) for t, own, other in CASES if t == task and runner in (own, other)):
                    if {(task, own), (task, other)} <= times.keys():
                        print(f"  {task}: {own} is {times[task, other] / times[task, own]:.2f}x {other}", flush=True)


if __name__ == "__main__":
    main()
