"""A network's columns, in words and numbers."""

from headstart.networks.column import Column
from headstart.networks.network import Network
from headstart.networks.spec import HEAD, ColumnSpec
from headstart.reports.inspection.findings import ColumnSummary, Layer
from headstart.settings.layers import LayerSpec


def describe_columns(network: Network) -> tuple[ColumnSummary, ...]:
    return tuple(
        ColumnSummary(
            tasks=tuple(task.name for task in column.spec.tasks),
            frozen=column is not network.top,
            description=_describe_column(column.spec),
            layers=_layers(column),
        )
        for column in network.all_columns
    )


def _describe_column(spec: ColumnSpec) -> str:
    parts = [f"input {spec.stack} x {'x'.join(map(str, spec.frame_shape))}", f"scaling {spec.scaling}", spec.activation]
    parts += [f"{name} {'x'.join(map(str, each.frame_shape))}" for name, each in spec.branches.items()]
    return ", ".join(
        parts
        + ["one-hot"] * bool(spec.categories)
        + ["layer norm"] * spec.layer_norm
        + [f"{spec.laterals} laterals"] * bool(spec.laterals)
    )


def _layers(column: Column) -> tuple[Layer, ...]:
    spec = column.spec
    descriptions = {layer.name: _describe_layer(layer) for layer in spec.layers}
    descriptions[HEAD] = "dueling " * spec.dueling + ("Q-values" if spec.outputs == "values" else "logits")
    outputs = spec.output_shapes() | {HEAD: (len(spec.actions),)}
    return tuple(
        Layer(
            name=name,
            description=descriptions[name],
            output=outputs[name],
            parameters=sum(parameter.numel() for parameter in column.parameters_of([name]).values()),
            has_lateral=name in column.feeds,
        )
        for name in spec.layer_names
    )


def _describe_layer(layer: LayerSpec) -> str:
    if layer.module:
        return layer.module
    if layer.kind == "dense":
        return f"{layer.width} units"
    return f"{layer.width} filters of {layer.kernel}x{layer.kernel}, stride {layer.stride}"
