"""From Dynamo's graph to programs, through AOTAutograd."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import default_partition
from torch._guards import TracingContext
from torch.fx import GraphModule

from kgen.api.flags import flag
from kgen.errors import ArgumentError, unknown
from kgen.ir.op import PRECISIONS
from kgen.runtime.stream import choose_stream
from kgen.torch import rewrites
from kgen.torch.placement import SIZES
from kgen.torch.program import Options, Program, warn_of_fallbacks
from kgen.torch.rms_norm import match_rms_norms
from kgen.torch.table import lowering_of, outputs_of


def read_options(given: Mapping[str, Any], known: Collection[str], resident: bool = False) -> Options:
    if strange := given.keys() - set(known):
        raise ArgumentError(f"kgen.torch: {unknown('option', min(strange), known)}")
    if (precision := given.get("precision", "float32")) not in PRECISIONS:
        raise ArgumentError(f"kgen.torch: {unknown('precision', precision, PRECISIONS)}")
    freeze = flag("kgen.torch", "freeze", given.get("freeze", False))
    return Options(choose_stream(given.get("device")), precision, freeze, resident)


def backend(
    module: GraphModule, examples: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Any:
    """What `torch.compile(model, backend="kgen", options=...)` calls. The options are device, precision and freeze."""
    if mode is not None:
        raise ArgumentError(f"kgen.torch: mode={mode!r} belongs to PyTorch's own backend; leave it out")
    return compile_graph(module, examples, read_options(options or {}, ("device", "precision", "freeze")))


def compile_graph(module: GraphModule, examples: Sequence[Any], options: Options, saved: Collection[int] = ()) -> Any:
    """`saved` lists outputs, counted from the end, that stay on the device."""
    match_rms_norms(module.graph)
    module.recompile()
    for_backward: list[int] = []

    def partition(joint: GraphModule, inputs: Any, **details: Any) -> tuple[GraphModule, GraphModule]:
        rewrites.shed_arguments(joint.graph)
        forward, backward = default_partition(joint, inputs, **details)
        rewrites.prepare(forward.graph)
        nodes = [node for node in (*forward.graph.nodes, *backward.graph.nodes) if node.op == "call_function"]
        warn_of_fallbacks(node for node in nodes if not lowering_of(node))
        needed = {
            node.name
            for node in backward.graph.find_nodes(op="placeholder")
            if all(lowering_of(user) or user.target in SIZES for user in node.users)
        }
        outputs = list(enumerate(outputs_of(forward.graph)))[details["num_fwd_outputs"] :]
        for_backward.extend(place for place, node in outputs if node.name in needed)
        return forward, backward

    def whole(graph: GraphModule, inputs: Sequence[Any]) -> Program:
        rewrites.shed_arguments(graph.graph)
        rewrites.prepare(graph.graph)
        warn_of_fallbacks(node for node in graph.graph.nodes if not lowering_of(node))
        found: Any = TracingContext.get().fw_metadata
        weights = set(found.static_input_indices if options.freeze or options.resident else ())
        if options.resident:
            weights |= {place for place, given in enumerate(found.input_info) if given.requires_grad}
        outputs = range(len(outputs_of(graph.graph)))
        counted = found.mutated_graph_handled_indices_seen_by_autograd
        return Program(graph, options, [outputs[place] for place in saved], weights, counted)

    return aot_autograd(
        fw_compiler=lambda graph, _: Program(graph, options, for_backward),
        bw_compiler=lambda graph, _: Program(graph, options),
        inference_compiler=whole,
        partition_fn=partition,
        decompositions=rewrites.decompositions(),
        keep_inference_input_mutations=True,
    )(module, examples)
