"""Decides whether a model may take the fast paths: only if they reproduce its own output."""

from typing import Any

import torch
from torch import Tensor, nn

from overopt.pipeline.models.fast import forward
from overopt.pipeline.models.fast.architectures import Body, describe
from overopt.pipeline.models.fast.packing import pack
from overopt.pipeline.models.precision import in_true_float32
from overopt.pipeline.progress import say_once

_TRIAL_TOKENS = 6
_TOLERANCE = 1e-3  # as a share of the output's spread
_ROUNDING_TOKENS, _ALLOWED_GROWTH = 48, 2.0


def trusted_body(model: Any, head: Any) -> Body | None:
    """The body of a model whose logits are `head`'s matrix times its final states, else None."""
    try:
        body = describe(model.base_model)
    except AttributeError:
        return _turned_down(model, "this version of transformers has renamed one of its parts")
    if body is None:
        return _turned_down(
            model, "that is not written for its architecture or its kind of positions"
        )
    if type(head) is not nn.Linear or head.bias is not None:
        return _turned_down(model, "its head is more than one matrix")
    ids = trial_ids(model)
    with torch.no_grad(), in_true_float32(model.device):
        states = forward.states(body, pack(ids, ids >= 0, ids.shape[1]))
        ours, theirs = states @ head.weight.T, model(ids, use_cache=False).logits[0]
    if not agrees(ours, torch.atleast_2d(theirs)):
        return _turned_down(model, "on a trial input that did not give the model's own output")
    return body


def _turned_down(model: Any, reason: str) -> Body | None:
    say_once(f"{type(model).__name__} does not take the fast path for packed tokens, as {reason}.")
    return None


def trial_ids(model: Any) -> Tensor:
    vocabulary = model.get_input_embeddings().num_embeddings
    padding = getattr(model.config.get_text_config(), "pad_token_id", None)
    words = [word for word in range(vocabulary)[:_TRIAL_TOKENS] if word != padding]
    return torch.tensor([words], device=model.device)


def agrees(ours: Tensor, theirs: Tensor) -> bool:
    """At the last token, which is all that a classifier gives."""
    return bool((ours[-1] - theirs[-1]).abs().max() <= _TOLERANCE * (ours.max() - ours.min()))


@torch.no_grad()
def for_low_precision(body: Body, head: Any) -> Body:
    """Under autocast. Keys are rounded too, unless that garbles attention, as Pythia's do."""
    device = head.weight.device
    draws = torch.Generator().manual_seed(0)
    ids = torch.randint(min(head.out_features, 2000), (4, _ROUNDING_TOKENS // 4), generator=draws)
    packing = pack(ids.to(device), ids.to(device) >= 0, ids.shape[1])
    rounding = body.with_rounded_keys()
    trials = [forward.states(own, packing).float() for own in (body, rounding)]
    with in_true_float32(device):
        exact, *others = (head(s).log_softmax(-1) for s in (forward.states(body, packing), *trials))
    careful, quick = ((exact.exp() * (exact - other).abs()).sum() for other in others)
    return rounding if quick <= _ALLOWED_GROWTH * careful else body
