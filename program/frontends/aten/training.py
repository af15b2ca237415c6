"""Decompositions that a backward pass needs, where torch has none that suits us."""

from __future__ import annotations

from typing import Any

import torch

_aten = torch.ops.aten


def _scale(query: Any, scale: float | None) -> float:
    return query.shape[-1] ** -0.5 if scale is None else scale


def _scores(query: Any, key: Any, dropout: float, causal: bool, mask: Any, scale: float) -> Any:
    if dropout or query.shape[1] != key.shape[1]:
        raise NotImplementedError  # which leaves the operator to torch
    scores = query.float() @ key.float().mT * scale
    if causal:
        rows, columns = (torch.arange(count) for count in scores.shape[-2:])
        scores = torch.where(columns <= rows[:, None], scores, -torch.inf)
    return scores if mask is None else scores + mask


def _attention(
    query: Any,
    key: Any,
    value: Any,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Any = None,
    scale: float | None = None,
) -> Any:
    """With each row's logsumexp. A row that is masked throughout gives zeros, as in torch."""
    scores = _scores(query, key, dropout_p, is_causal, attn_mask, _scale(query, scale))
    top = scores.amax(-1, keepdim=True)
    if attn_mask is not None:
        top = torch.where(empty := top == -torch.inf, 0, top)
    total = (weights := (scores - top).exp()).sum(-1, keepdim=True)
    if attn_mask is not None:
        total = torch.where(empty, 1, total)
    return weights @ value.float() / total, (top + total.log()).squeeze(-1)


def _attention_backward(
    grad: Any,
    query: Any,
    key: Any,
    value: Any,
    result: Any,
    logsumexp: Any,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Any = None,
    scale: float | None = None,
) -> Any:
    scale, grad = _scale(query, scale), grad.float()
    shares = (
        _scores(query, key, dropout_p, is_causal, attn_mask, scale) - logsumexp[..., None]
    ).exp()
    slopes = shares * (grad @ value.float().mT - (grad * result).sum(-1, keepdim=True)) * scale
    return slopes @ key.float(), slopes.mT @ query.float(), shares.mT @ grad


def _likelihood_backward(
    grad: Any, scores: Any, labels: Any, weight: Any, reduction: int, ignored: int, total: Any
) -> Any:
    """A comparison in place of torch's scatter. `reduction` is 1 for a mean."""
    share = torch.where(labels != ignored, -grad / total if reduction == 1 else -grad, 0)
    slopes = share[..., None] if weight is None else share[..., None] * weight
    return torch.where(torch.arange(scores.shape[-1]) == labels[..., None], slopes, 0)


def _embedding_backward(grad: Any, ids: Any, rows: int, padding: int, by_frequency: bool) -> Any:
    if by_frequency:
        raise NotImplementedError
    kept = torch.where((ids != padding)[..., None], grad.float(), 0).reshape(-1, grad.shape[-1])
    return kept.new_zeros(rows, grad.shape[-1]).index_add(0, ids.reshape(-1), kept)


FOR_TRAINING = {
    _aten.nll_loss_backward.default: _likelihood_backward,
    _aten.embedding_dense_backward.default: _embedding_backward,
    _aten._scaled_dot_product_flash_attention_for_cpu.default: _attention,
    _aten._scaled_dot_product_flash_attention_for_cpu_backward.default: _attention_backward,
}
