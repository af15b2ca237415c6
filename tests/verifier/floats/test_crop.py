"""The gate's small version of a convolution keeps its windows, strides and edges."""

from support.kernels import graph_of

from tilewright.program.ir.operators import Pad, View
from tilewright.verifier.floats.crop import small_version

WINDOWS = "np.lib.stride_tricks.sliding_window_view(np.pad(x, 2), 5)[::2]"


def test_a_windowed_axis_is_cropped_to_a_few_windows():
    graph = graph_of("x: f32[225], w: f32[5]", f"{WINDOWS} @ w")
    small = small_version(graph, graph)
    assert [node.shape for node in (*small.source.inputs, *small.source.outputs)] == [
        (5,),
        (5,),
        (3,),
    ]
    for old, new in small.counterparts.items():
        if isinstance(old.operator, View):
            assert new.operator.steps == old.operator.steps
        assert not isinstance(old.operator, Pad) or new.operator == old.operator


def test_an_axis_that_a_reshape_needs_stays_whole():
    graph = graph_of("x: f32[15, 15], w: f32[5]", f"{WINDOWS.replace('x,', 'x.ravel(),')} @ w")
    assert small_version(graph, graph).source.inputs[0].shape == (15, 15)
