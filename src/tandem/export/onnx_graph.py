"""One team's deterministic policy as an ONNX graph, from raw observations to raw actions."""

from __future__ import annotations

import contextlib
import json
import logging
import warnings
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
import onnx

from tandem.errors import UsageError, import_extra
from tandem.export.tracing import Traceable, decide, named_inputs, raw_action, trace
from tandem.inference.deployed import Deployed
from tandem.learn.actor import Weights
from tandem.spaces.actions import Actions
from tandem.types import Array

# The newest that onnxruntime 1.20 reads.
_OPSET, _IR_VERSION = 21, 10


def convert(deployed: Deployed, weights: Weights, name: str, batch_size: int | None) -> onnx.ModelProto:
    """For the team `name`. Without a `batch_size`, the file takes any."""
    team, weights = deployed.teams[name], jax.device_get(weights)
    examples = named_inputs(team.blank(1))

    def policy(*arrays: Array) -> tuple[Array, ...]:
        action, state = decide(deployed, weights, name, dict(zip(examples, arrays, strict=True)))
        raw = (
            _looked_up(team.codec.actions, action)
            if team.codec.actions.discrete
            else raw_action(team, action)
        )
        return tuple(raw) if state is None else (*raw, state)

    batch = batch_size or jax.export.symbolic_shape("batch")[0]
    shapes = [jax.ShapeDtypeStruct((batch, *array.shape[1:]), array.dtype) for array in examples.values()]
    outputs = [leaf.name for leaf in team.codec.actions.layout.leaves]
    if team.state_size:
        outputs.append("next_state")
    model = _to_onnx(policy, shapes, input_names=list(examples), output_names=outputs)
    model.ir_version = _IR_VERSION
    _widen_selections(model.graph)
    _widen_integers(model.graph)
    about = {"action_repeat": str(deployed.actor.settings.action_repeat)}
    names = {"agents": team.agents, "objectives": team.traded_off}
    onnx.helper.set_model_props(
        model, about | {key: json.dumps(value) for key, value in names.items() if value}
    )
    return model


def _to_onnx(function: Traceable, shapes: list[jax.ShapeDtypeStruct], **names: list[str]) -> onnx.ModelProto:
    """Each way of tracing converts something that the other cannot.

    The converter traces with stand-ins for the layers of JAX and Flax, which lack some of their options
    (dropout's key). JAX's own trace has primitives that it cannot size for a free batch (padding).
    """

    def traced_by_jax() -> Traceable:
        return _pruned(function, *shapes)

    def traced_by_converter() -> Traceable:
        return lambda *arrays: _pruned(function, *arrays)(*arrays)

    for route in (traced_by_jax, traced_by_converter):
        with _leaving_no_trace():
            converter = import_extra("jax2onnx", "onnx")
            try:
                return converter.to_onnx(route(), shapes, model_name="policy", opset=_OPSET, **names)
            except Exception as error:  # the converter raises many kinds
                failure = error
    reason = str(failure).partition("\n")[0]
    raise UsageError(
        f"jax2onnx could not convert this policy ({type(failure).__name__}: {reason:.300}). If your own "
        "code is part of it, use plainer operations there, and none that needs the batch's size."
    ) from failure


@contextlib.contextmanager
def _leaving_no_trace() -> Iterator[None]:
    """Left alone, the converter would replace `jnp.cumsum` for good, with a version that breaks training.

    It would also leave a handler on the root logger, and warn about its own inner values. A subprocess would
    contain all that, but the user's networks would have to be pickled for it, which not all can be.
    """
    root = logging.getLogger()
    serializer = logging.getLogger("onnx_ir")
    placeholder = logging.NullHandler()
    level, functions = serializer.level, dict(vars(jnp))
    root.addHandler(placeholder)
    serializer.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        vars(jnp).update(functions)
        root.removeHandler(placeholder)
        serializer.setLevel(level)


def _looked_up(actions: Actions, index: Array) -> list[Array]:
    """`raw_action` from tables, since the converter has no integer remainder for a batch of free size."""
    tables = actions.to_env(np.arange(actions.size))
    return [jnp.take(leaf.of(tables).astype(np.int32), index, axis=0) for leaf in actions.layout.leaves]


def _pruned(function: Traceable, *shapes: Array | jax.ShapeDtypeStruct) -> Traceable:
    traced = trace(function, *shapes)
    return lambda *arrays: tuple(jax.core.eval_jaxpr(traced.jaxpr, traced.consts, *arrays))


def _widen_selections(graph: onnx.GraphProto) -> None:
    """Select narrow integers as int64, since onnxruntime 1.30 and earlier have no `Where` for them."""
    kinds = onnx.TensorProto
    narrow = {kinds.INT8, kinds.INT16, kinds.UINT16, kinds.UINT32}
    types = {value.name: value.type.tensor_type.elem_type for value in [*graph.value_info, *graph.output]}
    for index, node in reversed(list(enumerate(graph.node))):
        if node.op_type != "Where" or types.get(result := node.output[0]) not in narrow:
            continue
        node.output[0] = f"{result}:int64"
        graph.node.insert(index + 1, onnx.helper.make_node("Cast", node.output, [result], to=types[result]))
        for place in (1, 2):
            given, node.input[place] = node.input[place], f"{result}:choice{place}"
            graph.node.insert(
                index, onnx.helper.make_node("Cast", [given], [node.input[place]], to=kinds.INT64)
            )


def _widen_integers(graph: onnx.GraphProto) -> None:
    """Take and give int64, as Gymnasium's discrete spaces do; JAX works in int32."""
    narrow, wide = onnx.TensorProto.INT32, onnx.TensorProto.INT64
    for port in [*graph.input, *graph.output]:
        if port.type.tensor_type.elem_type != narrow:
            continue
        port.type.tensor_type.elem_type, inner = wide, f"{port.name}:int32"
        _rename(graph, port.name, inner)
        if port in graph.input:
            graph.node.insert(0, onnx.helper.make_node("Cast", [port.name], [inner], to=narrow))
        else:
            graph.node.append(onnx.helper.make_node("Cast", [inner], [port.name], to=wide))


def _rename(graph: onnx.GraphProto, old: str, new: str) -> None:
    for described in graph.value_info:
        described.name = new if described.name == old else described.name
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [new if name == old else name for name in names]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rename(attribute.g, old, new)
