"""What `--help` shows after each command's options."""

EXAMPLES = {
    "devices": ["kgen devices", "kgen devices --device gpu --json > target.json"],
    "emit": [
        'kgen emit "matmul m=512 n=3072 k=768 bias=col activation=gelu" --target h100',
        'kgen emit "matmul m=64 n=256 k=128" --host c --dynamic m --constant b -o kernels',
    ],
    "tune": [
        'kgen tune "matmul m=1024 n=1024 k=1024" --budget 30',
        'kgen tune --suite quick --runner "ssh board ./runner"',
    ],
    "verify": ["kgen verify --suite quick --sample 10"],
    "bench": ['kgen bench "conv x=8x64x56x56 w=64x64x3x3 padding=1" --peers torch'],
    "explain": ['kgen explain "matmul m=1 n=4096 k=4096" --target gpu'],
    "runner": ["kgen runner -o build"],
    "cache": ["kgen cache list", "kgen cache export winners.json"],
    "cache list": ["kgen cache list --device H200"],
    "cache export": ["kgen cache export winners.json"],
    "cache import": ["kgen cache import winners.json"],
    "cache clear": ["kgen cache clear --yes"],
}


def epilog(command: str) -> str:
    """The backspace tells click to keep the lines as they are."""
    return "\n  ".join(["\b\nFor example:", *EXAMPLES[command]])
