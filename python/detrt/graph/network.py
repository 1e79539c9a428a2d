"""The one type that travels through the compiler."""

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from pydantic import TypeAdapter, ValidationError

from detrt.conventions import Conventions, Signature
from detrt.detection.signatures import recognize_shapes
from detrt.errors import InputError
from detrt.files.stored import describe_damage
from detrt.graph.analysis.batch import BatchDependence
from detrt.graph.analysis.shapes import TensorShapes, measure_new_shapes, measure_shapes
from detrt.graph.analysis.subgraph import Subgraph, extract_subgraph
from detrt.graph.conversion import export_graph, import_graph
from detrt.graph.editor import Editor
from detrt.graph.file_version import mark_version
from detrt.graph.functions import inline_functions
from detrt.graph.nodes import is_quantized, numpy_type, with_subgraphs
from detrt.graph.operators import DOMAIN, is_attention
from detrt.graph.report import Report
from detrt.options import Numerics, Precision, SwapAttention
from detrt.shapes import MAX_INPUT_ELEMENTS
from detrt.tensors import InputRole, TensorSpec, input_roles

# These metadata keys are part of the stored format.
_CONVENTIONS_KEY = "detrt.description"
_REPORT_KEY = "detrt.report"
_TYPED_KEY = "detrt.typed"
_INLINED_KEY = "detrt.inlined"
_HEADER_FIELDS = ("doc_string", "domain", "model_version")

_Stored = TypeVar("_Stored")


@dataclass(eq=False)
class Network:
    """A detector's graph, with all that is known about it. It is read from ONNX once, edited, and written once."""

    graph: gs.Graph
    metadata: dict[str, str] = field(default_factory=dict)
    """These are other tools' entries. detrt's own are read into the fields below."""
    header: dict[str, Any] = field(default_factory=dict)
    """These are the model's fields that onnx-graphsurgeon would drop."""
    functions: list[onnx.FunctionProto] = field(default_factory=list)
    """The file's own definitions of detrt's nodes are kept, so that a check runs what the file holds."""
    conventions: Conventions | None = None
    report: Report = field(default_factory=Report)
    compiled: bool = False
    """Whether the file had been through detrt's passes before it was read."""
    typed: bool = False
    """Whether detrt has chosen the types. The weights then are FP16, or once were."""
    inlined_attention: int = 0
    """How many attention nodes the file holds only as their portable body."""
    form: SwapAttention = "both"
    """Whether detrt's nodes are written with their portable body, without it, or as that body alone."""
    _shapes: TensorShapes | None = field(default=None, init=False)
    _earlier_shapes: TensorShapes | None = field(default=None, init=False)
    _batch_dependence: BatchDependence | None = field(default=None, init=False)

    @classmethod
    def from_onnx(cls, model: onnx.ModelProto) -> "Network":
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        report = _take(metadata, _REPORT_KEY, Report)
        network = cls(
            import_graph(model),
            metadata,
            {name: getattr(model, name) for name in _HEADER_FIELDS},
            [copy.deepcopy(function) for function in model.functions if function.domain == DOMAIN],
            conventions=_take(metadata, _CONVENTIONS_KEY, Conventions),
            report=report or Report(),
            typed=metadata.pop(_TYPED_KEY, None) is not None,
            inlined_attention=_take(metadata, _INLINED_KEY, int) or 0,
        )
        network.compiled = report is not None or network.attention_count > 0
        _check_inputs(network.inputs)
        return network

    def to_onnx(self) -> onnx.ModelProto:
        model, inlined = export_graph(self.graph, self.functions), self.inlined_attention
        if self.form == "plugin":
            del model.functions[:]
        elif self.form == "portable" and model.functions:
            model, inlined = inline_functions(model), self.attention_count
        mark_version(model, self.conventions, is_quantized=self.report.quantization is not None)
        own = {
            _CONVENTIONS_KEY: self.conventions,
            _REPORT_KEY: self.report if self.report != Report() else None,
            _TYPED_KEY: int(self.typed),
            _INLINED_KEY: inlined,
        }
        stored = {key: TypeAdapter(type(value)).dump_json(value).decode() for key, value in own.items() if value}
        onnx.helper.set_model_props(model, self.metadata | stored)
        for name, value in self.header.items():
            setattr(model, name, value)
        return model

    def copy(self) -> "Network":
        """Return a network that can be edited apart from this one. The two share their weights."""
        graph = self.graph.copy()
        graph.import_domains = list(graph.import_domains)
        graph.producer_name, graph.producer_version = self.graph.producer_name, self.graph.producer_version
        duplicate = replace(self, graph=graph, report=copy.deepcopy(self.report))
        # Shapes are keyed by the tensors' names, which the copy has too.
        duplicate._shapes, duplicate._earlier_shapes = self._shapes, self._earlier_shapes
        return duplicate

    @contextmanager
    def edit(self, *, keeps_shapes: bool = False) -> Iterator[Editor]:
        """Edit the graph. Afterwards unused nodes are removed, and what was known about its shapes is forgotten.

        An edit `keeps_shapes` if each tensor that survives it has the shape it had. Only new ones are then measured.
        """
        earlier = (self._shapes or self._earlier_shapes) if keeps_shapes else None
        editor = Editor(self.graph, earlier.measured if earlier else ())
        try:
            yield editor
        finally:
            self._shapes, self._earlier_shapes, self._batch_dependence = None, earlier, None
        editor.finish()

    @property
    def shapes(self) -> TensorShapes:
        """The shape of every tensor, which is measured by running the graph when it is first asked for."""
        if self._shapes is None:
            earlier = self._earlier_shapes
            self._shapes = (
                measure_new_shapes(self.graph, earlier) if earlier else measure_shapes(self.graph, self.inputs)
            )
        return self._shapes

    @property
    def batch_dependence(self) -> BatchDependence:
        self._batch_dependence = self._batch_dependence or BatchDependence(self.graph, self.shapes, self.inputs)
        return self._batch_dependence

    def subgraph(self, inputs: Sequence[gs.Tensor], outputs: Sequence[gs.Tensor]) -> Subgraph | None:
        """Return a function from the inputs to the outputs, or None if that is not how the outputs are computed."""
        return extract_subgraph(self.graph, inputs, outputs, self.shapes.measured)

    @property
    def inputs(self) -> dict[str, TensorSpec]:
        return {tensor.name: _declared(tensor) for tensor in self.graph.inputs}

    @property
    def input_roles(self) -> dict[str, InputRole]:
        return input_roles(self.inputs)

    @property
    def declared_outputs(self) -> dict[str, TensorSpec]:
        """The outputs as the file states them. Exporters often leave fixed dimensions unknown."""
        return {tensor.name: _declared(tensor) for tensor in self.graph.outputs}

    @property
    def outputs(self) -> dict[str, TensorSpec]:
        """The outputs, with None only for a dimension that follows the batch."""
        declared = self.declared_outputs
        if all(spec.shape and None not in spec.shape[1:] for spec in declared.values()):
            return declared
        shapes = {tensor.name: self.shapes.dynamic(tensor) for tensor in self.graph.outputs}
        return {name: replace(spec, shape=shapes[name]) for name, spec in declared.items()}

    @property
    def signature(self) -> Signature:
        """The roles of the outputs. This raises `InputError` if they are not known."""
        shapes = {name: spec.at_batch(1) for name, spec in self.outputs.items()}
        return recognize_shapes(shapes, self.conventions or Conventions())

    @property
    def attention_nodes(self) -> list[gs.Node]:
        return [node for node in self.graph.nodes if is_attention(node)]

    @property
    def attention_count(self) -> int:
        """How many attention layers have been swapped, in whichever form the graph holds them."""
        return len(self.attention_nodes) + self.inlined_attention

    @property
    def float_precision(self) -> Precision:
        """FP16 if any tensor is."""
        return "fp16" if any(tensor.dtype == np.float16 for tensor in self.graph.tensors().values()) else "fp32"

    @property
    def precision(self) -> Numerics:
        nodes = (node for scope in with_subgraphs(self.graph) for node in scope.nodes)
        return "int8" if any(map(is_quantized, nodes)) else self.float_precision

    @property
    def accuracy(self) -> Numerics:
        """The precision that a check can ask for. Rounded weights do not get their digits back in an FP32 graph."""
        return "fp16" if (precision := self.precision) == "fp32" and self.typed else precision


def _take(metadata: dict[str, str], key: str, kind: type[_Stored]) -> _Stored | None:
    """Remove one of detrt's entries from a file's metadata, and parse it."""
    try:
        return TypeAdapter(kind).validate_json(metadata.pop(key)) if key in metadata else None
    except ValidationError as error:
        raise InputError(f"the file's {key} metadata is damaged ({describe_damage(error)})") from error


def _declared(tensor: gs.Tensor) -> TensorSpec:
    shape = tuple(size if isinstance(size, int) and size > 0 else None for size in tensor.shape or ())
    return TensorSpec("unknown" if tensor.dtype is None else numpy_type(tensor.dtype).name, shape)


def _check_inputs(inputs: dict[str, TensorSpec]) -> None:
    if not inputs:
        raise InputError("the graph has no inputs")
    for name, spec in inputs.items():
        if spec.dtype == "unknown" or not spec.shape:
            raise InputError(f"the input {name!r} is not a tensor with a stated type and rank")
        if (elements := math.prod(spec.at_batch(1))) > MAX_INPUT_ELEMENTS:
            raise InputError(f"the input {name!r} has {elements} elements, and may have at most {MAX_INPUT_ELEMENTS}")
