"""What `kgen.jit` promises, whatever it fuses."""

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest

import kgen

CALLS = 3  # the first runs step by step, the second sets the arguments, and the third only replays


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def counted(function, **options):
    """The jit function, and a list with an entry for each trace."""
    traces = []

    def noting(*arguments, **keywords):
        traces.append(None)
        return function(*arguments, **keywords)

    noting.__wrapped__ = function
    return kgen.jit(noting, **options), traces


def test_results_are_nests_of_fresh_arrays_and_views():
    def function(inputs, scale):
        y = kgen.multiply(inputs["x"], scale)
        return {"y": y, "rest": (y.T, inputs["x"], None, 3)}

    jitted, traces = counted(function)
    arrays = [kgen.asarray(noise(3, 4, seed=n)) for n in range(CALLS)]
    results = [jitted({"x": x}, 2) for x in arrays]
    assert len(traces) == 1
    for x, result in zip(arrays, results, strict=True):
        np.testing.assert_array_equal(result["y"], 2 * x.numpy())
        np.testing.assert_array_equal(result["rest"][0], 2 * x.numpy().T)
        assert result["rest"][0].buffer is result["y"].buffer and result["rest"][1] is x
        assert result["rest"][2:] == (None, 3)
    np.testing.assert_array_equal(jitted({"x": arrays[0]}, 3)["y"], 3 * arrays[0].numpy())


def test_numpy_arguments_are_written_back_and_give_numpy():
    jitted = kgen.jit(lambda x, total: kgen.relu(kgen.add(total, x, out=total)))
    x, memory = noise(5), np.zeros(10, "float32")
    for call in range(1, CALLS + 1):
        result = jitted(x, memory[::2])
        np.testing.assert_allclose(memory[::2], call * x, 1e-6)
        assert type(result) is np.ndarray and (result == np.maximum(memory[::2], 0)).all() and not memory[1::2].any()
    with pytest.raises(kgen.ArgumentError, match="shares memory"):
        jitted(memory[:5], memory[1:6])


def test_a_changed_array_is_seen_unless_it_is_declared_constant():
    on_host, on_device, fixed = noise(4), kgen.asarray(noise(4)), noise(4)

    @kgen.jit
    def function(x):
        total = kgen.asarray(on_host)
        kgen.add(total, on_host, out=total)
        return kgen.add(kgen.add(kgen.add(x, total), on_device), kgen.constant(fixed))

    first = fixed.copy()
    for _ in range(CALLS):
        np.testing.assert_allclose(function(first), 2 * first + 2 * on_host + on_device.numpy(), atol=1e-5)
        on_host += 1
        fixed += 1
        kgen.add(on_device, 1, out=on_device)


@pytest.mark.parametrize("kind", [np.asarray, kgen.asarray])
def test_another_constant_argument_gets_another_trace(kind):
    jitted, traces = counted(lambda x, w: kgen.add(x, kgen.sum(kgen.constant(w))))
    weights = [kind(np.full(3, n, "float32")) for n in (1, 2)]
    for _ in range(CALLS):
        assert [float(jitted(np.zeros((), "float32"), w)) for w in weights] == [3, 6]
    assert len(traces) == 2


def test_arguments_may_share_memory_with_each_other_and_with_a_closure():
    held = kgen.asarray(np.zeros(9, "float32"))

    def function(a, b):
        kgen.add(a, 1, out=b)
        kgen.multiply(held, 2, out=held)
        return kgen.add(a, b)

    jitted = kgen.jit(function)
    for case in [0, 1, 2, 3, 4] * CALLS:
        outcomes = []
        for run in (function, jitted):
            kgen.reorder(noise(9), None, out=held)
            x, y = kgen.asarray(noise(9, seed=1)), kgen.asarray(noise(9, seed=2))
            a, b = [(x[:8], y[:8]), (x[:8], x[:8]), (x[:8], x[1:]), (held[:8], y[:8]), (x[:8], held[1:])][case]
            outcomes.append([array.numpy() for array in (run(a, b), x, y, held)])
        np.testing.assert_equal(*outcomes)


def test_scalars_change_without_a_new_trace():
    def step(state, grad, lr, count):
        grad = kgen.dropout(grad, 0.5, seed=7 * count + 2**40)
        kgen.adam_update(state[0], grad, state[1], state[2], step=count, lr=lr / 2, weight_decay=0.1, decoupled=True)
        return kgen.multiply(state[0], -lr), count + 1

    jitted, traces = counted(step, scalars=("lr", "count"))
    ours, theirs = (kgen.asarray(np.abs(noise(3, 32))) for _ in range(2))
    grad = kgen.asarray(noise(32))
    for count in range(1, 5):
        got, expected = jitted(ours, grad, 0.1 * count, count=count), step(theirs, grad, 0.1 * count, count)
        np.testing.assert_allclose(got[0], expected[0], 1e-5, 1e-6)
        assert got[1] == expected[1]
    assert len(traces) == 1
    with pytest.raises(kgen.ArgumentError, match="lr=-1"):
        jitted(ours, grad, -2.0, 5)
    np.testing.assert_allclose(ours, theirs, 1e-5, 1e-6)


def test_a_scalar_that_decides_something_traces_each_outcome():
    jitted, traces = counted(lambda x, n: kgen.multiply(x, n) if n > 2 else kgen.sum(x[:n]), scalars="n")
    x = np.ones(4, "float32")
    assert [jitted(x, n).sum() for n in (3, 4, 1, 2, 5, 1)] == [12, 16, 1, 2, 20, 1]
    assert len(traces) == 3


def test_stray_indices_raise_before_anything_is_written():
    table, out = kgen.asarray(noise(5, 2)), kgen.asarray(np.zeros((2, 2), "float32"))
    given = kgen.jit(lambda index: kgen.embedding(table, index, out=out))
    computed = kgen.jit(lambda index: kgen.embedding(table, kgen.add(index, 1), out=out))
    for function, shift in ((given, 0), (computed, 1)):
        for _ in range(CALLS):
            function(np.array([0, 3]))
            with pytest.raises(kgen.RangeError, match=r"index\[1\] is [56]"):
                function(np.array([1, 5]))
            np.testing.assert_array_equal(out, table.numpy()[[shift, 3 + shift]])


def test_an_out_of_order_queue_and_pyopencl_arrays():
    context = cl.Context([kgen.asarray(noise(1)).device.handle])
    queue = cl.CommandQueue(context, properties=cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE)
    jitted = kgen.jit(lambda x: kgen.matmul(kgen.softmax(x), x))
    for call in range(CALLS):
        x = noise(8, 8, seed=call)
        result = jitted(pyopencl.array.to_device(queue, x))
        np.testing.assert_allclose(result.get(), np.exp(x) / np.exp(x).sum(1, keepdims=True) @ x, atol=1e-5)


def test_misuse_is_refused():
    x, leaked, outside = kgen.asarray(noise(1)), [], noise(1)
    for function, complaint in [
        (lambda a: a if kgen.sum(a) else None, "can't be read while"),
        (lambda a: kgen.multiply(a, x.item()), "can't be read while"),
        (lambda a: kgen.relu(a, out=outside), "not an argument"),
        (lambda a: kgen.relu(a, out=kgen.constant(a)), "declared constant"),
        (lambda a: kgen.constant(kgen.relu(a)), "is computed"),
        (lambda a: kgen.matmul(a[None], noise(2, 2)), "1 columns"),
    ]:
        with pytest.raises(kgen.ArgumentError, match=complaint):
            kgen.jit(function)(x)
    kgen.jit(leaked.append)(x)
    for use in (kgen.relu, kgen.Array.numpy, kgen.jit(kgen.relu), lambda a: kgen.jit(lambda: kgen.relu(a))()):
        with pytest.raises(kgen.ArgumentError, match="stood in"):
            use(leaked[0])
    with pytest.raises(kgen.ArgumentError, match="rate"):
        kgen.jit(lambda lr: lr, scalars=["rate"])
    with pytest.raises(kgen.DTypeError, match="hashed"):
        kgen.jit(lambda a: a)({1})
