"""im2col: the windows are copied into a matrix, so that a convolution is one plain product."""

from __future__ import annotations

from collections.abc import Iterator

from tilewright.program.builders.contractions import Factor, Labels, contract
from tilewright.program.builders.movement import coordinates, reshape, view
from tilewright.program.ir.index import ZERO, Index
from tilewright.synthesis.convolution.match import Convolution, Rewriting, Slide, arranged
from tilewright.synthesis.rewrites.step import RewriteStep


def im2col(conv: Convolution) -> Iterator[Rewriting]:
    if conv.features and not conv.is_pointwise:
        if len(conv.slides) > 1 and conv.slides[0].dilation == 1:
            yield from _as_overlapping_matrix(conv, conv.slides[0])
        yield _as_matrix(conv, "im2col: copy the windows into a matrix")


def matmul(conv: Convolution) -> Iterator[Rewriting]:
    """For filters of one tap, whose matrix is the pixels that a stride or padding leaves."""
    if conv.is_pointwise and not conv.is_plain:
        yield _as_matrix(conv, "matmul: gather the pixels of a 1 x 1 convolution")


def _as_matrix(conv: Convolution, description: str) -> Rewriting:
    """The matrix keeps an axis for each label, since a stage merges those that are neighbours in
    all its tensors. It runs the same way as the image, so that the copy transposes nothing."""
    groups, summed, pixels = conv.groups, conv.summed, conv.pixels
    inner = (*pixels, *summed) if conv.has_channels_last else (*summed, *pixels)
    matrix = arranged(conv.windows, (*groups, *inner), conv.extents)
    labels = tuple(a for a in conv.filters.labels if a in (*summed, *conv.result))
    copied = not _are_neighbours(summed, labels)
    labels = (*groups, *summed, *conv.features) if copied else labels
    filters = arranged(conv.filters, labels, conv.extents)
    step = RewriteStep(description, conv.node, contract(matrix, filters, conv.result), conv.leaves)
    return Rewriting((step,), frozenset([matrix.node, filters.node][: 1 + copied]))


def _are_neighbours(some: Labels, labels: Labels) -> bool:
    return any(labels[n : n + len(some)] == some for n in range(len(labels)))


def _as_overlapping_matrix(conv: Convolution, down: Slide) -> Iterator[Rewriting]:
    """Only the other axes' windows are copied, a row of the image after another. The taps along
    `down` then follow each other too, so the windows of neighbouring rows share their memory."""
    rest = tuple(label for label in conv.summed if label != down.tap)
    others = [label for label in conv.pixels if label != down.place]
    if down.stride < 0 or down.place not in conv.pixels or not conv.is_independent(down):
        return
    later = [a for a in others if conv.step(a) < conv.step(down.tap) and not conv.has_channels_last]
    earlier = (*conv.groups, *(label for label in others if label not in later))
    height = (conv.extents[down.place] - 1) * down.stride + conv.extents[down.tap]
    # The tap alone runs down the whole image, which `view` goes to.
    tall = conv.extents | {down.tap: height}
    rows = arranged(conv.windows, (*earlier, down.tap, *rest, *later), tall).node
    width, split = conv.size(rest), len(earlier)
    inside = rows.shape[split + 1 + len(rest) :]
    joined = reshape(rows, (*rows.shape[:split], height * width, *inside))
    extents = conv.extents | {down.tap: conv.size(conv.summed)}
    labels = (*earlier, down.place, down.tap, *later)
    at: dict[int, Index] = dict(zip(labels, coordinates(len(labels)), strict=True))
    at[down.tap] += at[down.place] * (down.stride * width)
    source = [at.get(label, ZERO) for label in (*earlier, down.tap, *later)]
    matrix = Factor(view(joined, tuple(extents[a] for a in labels), source), labels)
    taps = arranged(conv.filters, (*conv.groups, down.tap, *rest, *conv.features), conv.extents)
    labels = (*conv.groups, down.tap, *conv.features)
    filters = Factor(reshape(taps.node, tuple(extents[a] for a in labels)), labels)
    description = "im2col: copy the windows into a matrix whose columns overlap"
    step = RewriteStep(description, conv.node, contract(matrix, filters, conv.result), conv.leaves)
    yield Rewriting((step,), frozenset([rows, taps.node]))
