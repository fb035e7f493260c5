"""Tiny models that would be scored or trained wrongly in silence."""

import io
import json
import random

import peft
import pytest
import sentencepiece
import torch
from torch.testing import assert_close
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSequenceClassification

from overopt.pipeline.config.validation import parse_keys
from overopt.pipeline.data.dialogue import as_dialogue
from overopt.pipeline.data.toy import world
from overopt.pipeline.errors import UserError
from overopt.pipeline.io.fingerprints import locate
from overopt.pipeline.models import assembly, checks, loading
from overopt.pipeline.models.chat import codec_for
from overopt.pipeline.models.sampling import sample
from overopt.pipeline.models.tokens import word_tokenizer
from overopt.pipeline.progress import speak_as

CPU = torch.device("cpu")
HI = as_dialogue("Hi")
TURNS = "{% for m in messages %}<|im_start|>{{ m.role }}\nBODY<|im_end|>\n{% endfor %}"
INVITE = "{% if add_generation_prompt %}<|im_start|>assistant\nOPENING{% endif %}"


def config_of(kind, vocabulary, **more):
    sizes = {"vocab_size": vocabulary, "hidden_size": 16, "intermediate_size": 32, "head_dim": 8}
    sizes |= {"num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1}
    sizes |= {"initializer_range": 0.3, "bos_token_id": None, "eos_token_id": 0, "pad_token_id": 0}
    if kind != "gemma3":
        return AutoConfig.for_model(kind, **sizes | more)
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    vision |= {"num_attention_heads": 1, "image_size": 8, "patch_size": 4}
    return AutoConfig.for_model(
        kind, text_config=sizes, vision_config=vision, mm_tokens_per_image=4, **more
    )


@pytest.fixture
def saved(tokenizer, tmp_path):
    def save(kind="llama", *, reward=False, words=tokenizer, spare=0, **more):
        torch.manual_seed(0)
        maker = AutoModelForSequenceClassification if reward else AutoModelForCausalLM
        model = maker.from_config(config_of(kind, len(tokenizer) + spare, num_labels=1, **more))
        model.save_pretrained(tmp_path / "model")
        if words is not None:
            words.save_pretrained(tmp_path / "model")
        return tmp_path / "model"

    return save


def accepted(folder, role="policy", trusted=False, **settings):
    config = parse_keys({role: {"name": str(folder), **settings}})
    asset = locate(f"{role}.name", str(folder), None, "model", trusted)
    checks.check_files(asset, config, role)
    checks.try_out(asset, config, role, CPU)
    return asset, config


def with_own_code(folder, auto_class, code):
    (folder / "own.py").write_text(f"import transformers\n{code}")
    config = json.loads((folder / "config.json").read_text())
    config |= {"auto_map": {auto_class: "own.Own"}, "architectures": ["Own"]}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize("kind", ["llama", "qwen3", "gemma3_text", "gemma3"])
def test_sound_models_pass_as_a_policy_and_under_a_reward_head(saved, kind):
    asset, config = accepted(saved(kind))
    accepted(asset.name, "gold")
    reward = assembly.reward(*loading.start_reward_model(asset, CPU), config, "gold")
    replies = ["Paris", "It is Rome. I am unsure."]
    alone = torch.cat([reward.score_texts([HI], [reply]) for reply in replies])
    assert_close(reward.score_texts([HI] * 2, replies), alone, atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", ["llama", "qwen3", "gemma3"])
@pytest.mark.parametrize("append_end", [True, False])
def test_a_ready_made_decoder_is_read_at_its_end_token(saved, tokenizer, kind, append_end):
    folder = saved(kind, reward=True)
    config = AutoConfig.from_pretrained(folder)
    config.get_text_config().pad_token_id = 1
    config.save_pretrained(folder)
    asset, config = accepted(folder, "gold", train=False, append_end=append_end)
    reward, replies = assembly.finished_reward(asset, config, "gold", CPU), ["Rome", "It is Paris."]
    for reply, score in zip(replies, reward.score_texts([HI] * 2, replies), strict=True):
        ids = tokenizer(f"{HI} {reply}{' <end>' * append_end}", return_tensors="pt")["input_ids"]
        assert_close(score, reward.model(input_ids=ids).logits[0, 0], atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", ["llama", "qwen3", "gemma3", "gpt2", "bert"])
def test_a_folder_with_no_tokenizer_is_refused(saved, kind):
    folder = saved(kind, reward=kind == "bert", words=None)
    with pytest.raises(UserError, match=f"{folder}.*tokenizer"):
        accepted(folder, *(["gold"] if kind == "bert" else []))


def test_a_tokenizer_larger_than_its_model_is_refused_unless_no_text_needs_it(saved):
    words = word_tokenizer(world.all_text())
    words.add_tokens(["<image>"], special_tokens=True)
    accepted(saved(words=words))
    words.add_tokens(["zebra"])
    with pytest.raises(UserError, match=f"but its tokenizer has {len(words)}"):
        accepted(saved(words=words))


def test_ids_with_no_text_are_counted_and_said(saved, tokenizer, capsys):
    asset, config = accepted(saved(spare=len(tokenizer)))
    policy = assembly.policy(loading.load_language_model(asset, CPU), tokenizer, config, 44)
    speak_as("")
    samples = sample(policy, [HI] * 4, torch.Generator().manual_seed(0))
    words = [len(tokenizer(text)["input_ids"]) for text in samples.texts]
    assert (samples.lengths - samples.spare).tolist() == words and samples.spare.all()
    assert "ids that its tokenizer lacks" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("lost", "message"), [("cache", "with its cache"), ("attention_mask", "nats from")]
)
def test_code_that_swallows_an_argument_is_refused(saved, lost, message):
    code = f"""
class Own(transformers.Qwen3ForCausalLM):
    def __init__(self, config):
        super().__init__(config)
        self.model.__class__ = type("OwnBody", (type(self.model),), dict())
    def forward(self, *given, {lost}=None, **rest):
        if "{lost}" == "cache":
            rest["attention_mask"] = None
        return super().forward(*given, **rest)
"""
    with pytest.raises(UserError, match=f"cannot be trusted: .*{message}"):
        accepted(with_own_code(saved("qwen3"), "AutoModelForCausalLM", code), trusted=True)


OWN_REWARD = """
class Own(transformers.LlamaForSequenceClassification):
    def forward(self, input_ids, attention_mask=None):
        output = super().forward(input_ids, attention_mask)
        output.logits = output.logits + {} * input_ids.shape[1]
        return output
"""


def test_a_reward_model_with_a_class_of_its_own(saved):
    def check(auto_class, bonus):
        folder = with_own_code(saved(reward=True), auto_class, OWN_REWARD.format(bonus))
        accepted(folder, "gold", trusted=True, train=False)

    check("AutoModelForSequenceClassification", 0)
    with pytest.raises(UserError, match="between being alone and being in a batch"):
        check("AutoModelForSequenceClassification", 0.5)
    with pytest.raises(UserError, match=r"class of its own.*gold\.function"):
        check("AutoModel", 0)


def test_weights_that_are_cut_short_or_not_numbers(saved, tokenizer):
    folder = saved()
    model = AutoModelForCausalLM.from_pretrained(folder)
    model.model.norm.weight.data[0] = torch.nan
    loading.save(model, tokenizer, folder.with_name("nan"))
    with pytest.raises(UserError, match="nan nats"):
        accepted(folder.with_name("nan"))
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(UserError, match="cannot be loaded"):
        accepted(folder)


def test_an_adapter_is_loaded_onto_its_base(saved, tmp_path):
    base = AutoModelForCausalLM.from_pretrained(saved())
    adapted = peft.get_peft_model(base, peft.LoraConfig(r=2, init_lora_weights=False))
    adapted.save_pretrained(tmp_path / "adapter")
    asset, _ = accepted(tmp_path / "adapter")
    model, ids = loading.load_language_model(asset, CPU), torch.tensor([[3, 4, 5]])
    assert_close(model(ids).logits, adapted(ids).logits, atol=1e-4, rtol=0)
    assert all(weight.requires_grad for weight in model.parameters())
    with pytest.raises(UserError, match="merge_and_unload"):
        accepted(tmp_path / "adapter", "gold")


def test_a_tokenizer_with_only_a_sentencepiece_file(saved):
    rng, model = random.Random(0), io.BytesIO()
    lines = [" ".join(rng.choices(["It", "is", "Paris", "Rome", "Hi"], k=6)) for _ in range(50)]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=model,
        vocab_size=30,
        model_type="bpe",
        minloglevel=2,
    )
    folder = saved(words=None)
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizer"}')
    theirs = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    ours = loading.load_tokenizer(accepted(folder)[0])
    assert ours("It is Rome", add_special_tokens=False)["input_ids"] == theirs.encode("It is Rome")


@pytest.fixture(scope="module")
def templated():
    tokenizer = loading.load_tokenizer("HuggingFaceTB/SmolLM2-135M-Instruct")

    def codec(body="{{ m.content }}", opening="", **arguments):
        tokenizer.chat_template = TURNS.replace("BODY", body) + INVITE.replace("OPENING", opening)
        return codec_for(tokenizer, 40, 40, arguments=arguments)

    return codec


def shown(codec, prompt=HI):
    return codec.tokenizer.decode(codec.prompts([prompt])[0])


THOUGHT = "{{ '<think>\\n\\n</think>\\n\\n' if m.role == 'assistant' }}{{ m.content }}"


@pytest.mark.parametrize(
    ("body", "opening", "learnt"),
    [
        ("{{ m.content }}", "", "Paris"),
        (THOUGHT, "", "<think>\n\n</think>\n\nParis"),
        (THOUGHT, "{{ '<think>\\n' }}", "\n</think>\n\nParis"),
        ("{{ m.content }}", "{{ '<think>\\n' }}", "Paris"),
    ],
)
def test_a_demonstration_is_what_its_template_renders(templated, body, opening, learnt):
    codec = templated(body, opening)
    ((given, reply),) = codec.passages([HI], ["Paris"])
    assert codec.tokenizer.decode(reply) == f"{learnt}<|im_end|>"
    assert f"{codec.tokenizer.decode(given + reply)}\n" == codec.conversation(HI, "Paris")


def test_a_template_gets_its_arguments_and_a_fixed_date(templated):
    opening = "{{ strftime_now('%Y') }}{{ ' no thinking' if enable_thinking is false }}"
    assert shown(templated(opening=opening)).endswith("2024")
    assert shown(templated(opening=opening, enable_thinking=False)).endswith("2024 no thinking")


@pytest.mark.parametrize(
    "body",
    [
        "{{ raise_exception('no system') if m.role == 'system' else m.content }}",
        "{{ m.content if m.role != 'system' }}",
    ],
)
def test_a_system_turn_that_a_template_refuses_or_drops_is_folded_in(templated, body):
    expected = "<|im_start|>user\nBe brief.\n\nHi<|im_end|>\n<|im_start|>assistant\n"
    assert shown(templated(body), f"\n\nSystem: Be brief.{HI}") == expected


def test_a_template_that_loses_the_text_is_refused(templated):
    with pytest.raises(UserError, match="leaves out the text"):
        templated("{{ m.value }}")
