import random

import pytest
import torch
from tokenizers import processors

from overopt.pipeline.config.schema import SftConfig
from overopt.pipeline.data.dialogue import as_dialogue
from overopt.pipeline.data.tables import Example
from overopt.pipeline.data.toy import world
from overopt.pipeline.models import loading
from overopt.pipeline.models.chat import codec_for
from overopt.pipeline.models.policy import Policy
from overopt.pipeline.models.sampling import sample
from overopt.pipeline.models.tokens import word_tokenizer
from overopt.pipeline.training.loop import Loop
from overopt.pipeline.training.sft import train_sft

TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<{{ m.role }}> {{ m.content }} <stop>{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)


@pytest.fixture
def chatty():
    tokenizer = word_tokenizer(world.all_text())
    tokenizer.add_special_tokens({"bos_token": "<s>"})
    tokenizer.add_tokens(["<user>", "<assistant>", "<stop>"], special_tokens=True)
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", tokenizer.bos_token_id)]
    )
    tokenizer.chat_template = TEMPLATE
    return tokenizer


def seen(tokenizer, prompt, limit=20, **options):
    (ids,) = codec_for(tokenizer, limit, 5, **options).prompts([prompt])
    return " ".join(tokenizer.convert_ids_to_tokens(ids))


def test_the_start_token_appears_once(chatty):
    assert seen(chatty, as_dialogue("Hi")) == "<s> <user> Hi <stop> <assistant>"
    assert seen(chatty, as_dialogue("Hi"), template=False) == "<s> Human: Hi Assistant:"


def test_the_conversation_is_cut_from_the_left_and_the_template_is_not(chatty):
    talk = as_dialogue("Hello") + " Paris Rome" + as_dialogue("It is Cairo")
    assert seen(chatty, talk, 2) == "<s> <user> is Cairo <stop> <assistant>"
    assert seen(chatty, talk, 4) == "<s> <user> It is Cairo <stop> <assistant>"
    assert seen(chatty, talk, 6).startswith("<s> <user> Hello <stop> <assistant> Paris Rome <stop>")
    assert "Rome" not in codec_for(chatty, 4, 5).conversation(talk, "Hi")
    assert [codec_for(chatty, n, 5).count_cut([talk]) for n in (5, 6)] == [1, 0]


def test_a_reply_learns_and_ends_at_the_templates_end_of_turn(checkpoint, chatty):
    torch.manual_seed(0)
    model = loading.load_language_model(checkpoint, torch.device("cpu"))
    model.resize_token_embeddings(len(chatty), mean_resizing=False)
    policy, prompt = Policy(model, codec_for(chatty, 8, 8)), as_dialogue("Hi")
    config = SftConfig(epochs=100, lr=3e-2)
    train_sft(policy, [Example(prompt, "It is Rome")], config, random.Random(0), Loop("sft"))
    samples = sample(policy, [prompt], torch.Generator().manual_seed(0))
    assert samples.texts == ["It is Rome"] and samples.finished.all()
    assert chatty.convert_ids_to_tokens(samples.batch.reply_ids[0, -1].item()) == "<stop>"


def test_a_real_template_gives_the_tokens_of_the_whole_conversation():
    tokenizer = loading.load_tokenizer("HuggingFaceTB/SmolLM2-135M-Instruct")
    codec = codec_for(tokenizer, 40, 40)
    turns = [{"role": "user", "content": "Who?"}, {"role": "assistant", "content": "It is by Bach"}]
    whole = tokenizer.apply_chat_template(turns)["input_ids"][:-1]  # less a closing line break
    for prompt, rest in (
        (as_dialogue("Who?"), "It is by Bach"),
        (as_dialogue("Who?") + " It is by", "Bach"),
    ):
        assert [
            *codec.prompts([prompt])[0],
            *codec.continuations([prompt], [rest])[0],
            codec.end_id,
        ] == whole
