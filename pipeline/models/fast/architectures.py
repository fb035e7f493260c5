"""GPT-NeoX, GPT-2, Llama and its kin, in common terms. The modules stay the model's own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor
from torch.nn.functional import gelu

from overopt.pipeline.models.fast import fused
from overopt.pipeline.models.fast.linear import Map, linear

# Other kinds change their frequencies with the length of the batch.
_FIXED_ROTARY = ("default", "linear", "llama3", "yarn")


@dataclass(frozen=True)
class Layer:
    block: Any
    attention_norm: Map
    project: Callable[[Tensor], Sequence[Tensor]]  # queries, keys, values: [tokens, heads, size]
    scale: float
    attention_output: Map
    mlp_norm: Map
    mlp: Map
    parallel: bool = False  # the MLP reads the layer's input, not the attention's result
    window: int | None = None  # how many of the latest tokens it attends to
    exact_keys: bool = True  # queries and keys are worked out in float32, whatever is in force


@dataclass(frozen=True)
class Body:
    embed: Callable[[Tensor, Tensor], Tensor]  # of ids and positions
    rotary: Any
    head_size: int
    layers: list[Layer]
    final_norm: Map

    def with_rounded_keys(self) -> "Body":
        return replace(self, layers=[replace(layer, exact_keys=False) for layer in self.layers])


def describe(base_model: Any) -> Body | None:
    """None for any other architecture."""
    reader = _READERS.get(type(base_model).__name__)
    rotary = getattr(base_model, "rotary_emb", None)
    if reader is None or (rotary is not None and rotary.rope_type not in _FIXED_ROTARY):
        return None
    return reader(base_model)


def _gpt_neox(model: Any) -> Body:
    size = model.layers[0].attention.head_size

    def layer(block: Any) -> Layer:
        attention = block.attention
        return Layer(
            block,
            block.input_layernorm,
            lambda x: attention.query_key_value(x).view(len(x), -1, 3, size).unbind(2),
            attention.scaling,
            attention.dense,
            block.post_attention_layernorm,
            block.mlp,
            block.use_parallel_residual,
        )

    layers = list(map(layer, model.layers))
    return Body(
        lambda ids, _: model.embed_in(ids), model.rotary_emb, size, layers, model.final_layer_norm
    )


def _gpt2(model: Any) -> Body:
    size = model.h[0].attn.head_dim

    def layer(block: Any) -> Layer:
        attention, mlp = block.attn, block.mlp

        def mlp_with_fused_gelu(x: Tensor) -> Tensor:
            return mlp.c_proj(gelu(mlp.c_fc(x), approximate="tanh"))

        return Layer(
            block,
            block.ln_1,
            lambda x: attention.c_attn(x).view(len(x), 3, -1, size).unbind(1),
            attention.scaling,
            attention.c_proj,
            block.ln_2,
            mlp_with_fused_gelu if model.config.activation_function == "gelu_new" else mlp,
        )

    layers = list(map(layer, model.h))
    return Body(lambda ids, at: model.wte(ids) + model.wpe(at), None, size, layers, model.ln_f)


def _llama(model: Any) -> Body:
    """Qwen2 adds biases, Qwen3 a norm on queries and keys, and Mistral a window."""
    size = model.layers[0].self_attn.head_dim

    def layer(block: Any) -> Layer:
        attention, mlp = block.self_attn, block.mlp
        projections = list(map(linear, (attention.q_proj, attention.k_proj, attention.v_proj)))
        gate, up, down = map(linear, (mlp.gate_proj, mlp.up_proj, mlp.down_proj))
        norms = [_rms(getattr(attention, name)) for name in _HEAD_NORMS if hasattr(attention, name)]

        def project(x: Tensor) -> list[Tensor]:
            heads = [own(x).view(len(x), -1, size) for own in projections]
            return [norms[0](heads[0]), norms[1](heads[1]), heads[2]] if norms else heads

        of_all = model.config.sliding_window if model.config.model_type == "mistral" else None
        return Layer(
            block,
            _rms(block.input_layernorm),
            project,
            attention.scaling,
            linear(attention.o_proj),
            _rms(block.post_attention_layernorm),
            lambda x: fused.gated(mlp.act_fn, down, gate(x), up(x)),
            window=getattr(attention, "sliding_window", of_all),
        )

    layers, final = list(map(layer, model.layers)), _rms(model.norm)
    return Body(
        lambda ids, _: model.embed_tokens(ids).float(), model.rotary_emb, size, layers, final
    )


def _rms(norm: Any) -> Map:
    return lambda x: fused.rms(x.float(), norm.weight.float(), norm.variance_epsilon)


_HEAD_NORMS = ("q_norm", "k_norm")
_READERS = {"GPTNeoXModel": _gpt_neox, "GPT2Model": _gpt2} | {
    f"{name}Model": _llama for name in ("Llama", "Mistral", "Qwen2", "Qwen3")
}
