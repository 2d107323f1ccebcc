"""A prompt and what follows it have the tokens and the text of the joined string."""

import itertools
import json

import numpy as np
import pytest
import torch
from llm.llm_support import on_host, random_model
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from typer.testing import CliRunner

from spectralmc import llm
from spectralmc.cli import app
from spectralmc.llm.loading.folder import open_folder
from spectralmc.llm.text.transcript import Transcript

MARK = "\N{REPLACEMENT CHARACTER}"
PIECES = ["<unk>", "<s>", "</s>", "▁", "a", "b", ":", "▁a", "▁b", "ab", "▁ab"]
PIECES += [f"<0x{byte:02X}>" for byte in "\n🌊é\ue000".encode()[:-1]]
ID = {piece: number for number, piece in enumerate(PIECES)}
MERGES = [("▁", "a"), ("▁", "b"), ("▁a", "b"), ("a", "b")]
WAVE = ["<0xF0>", "<0x9F>", "<0x8C>", "<0x8A>"]
STYLES = "prepend", "first", "always"
CHAIN = [":", "▁b", "b", "<0x0A>", *WAVE, "<0xC3>"]


def ids(*pieces):
    return [ID[piece] for piece in pieces]


def library(style, frame="<s> $A"):
    """As in Llama 2's first files (`prepend`), and in later ones."""
    made = Tokenizer(models.BPE(ID, MERGES, unk_token="<unk>", byte_fallback=True))
    made.add_special_tokens(PIECES[:3])
    if style == "prepend":
        steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        made.normalizer = normalizers.Sequence(steps)
    else:
        made.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=style, split=False)
    made.post_processor = processors.TemplateProcessing(frame, special_tokens=[("<s>", 1)])
    steps = decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()
    made.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    return made


@pytest.fixture(scope="module")
def parrot(tmp_path_factory):
    """Gives the folder of a model that follows each piece of `CHAIN`, or `</s>`, with the next."""
    folder, size = tmp_path_factory.mktemp("parrot"), len(PIECES)
    shape = {"vocab_size": size, "num_hidden_layers": 1, "max_position_embeddings": 64}
    random_model("llama", torch.float32, **shape).save_pretrained(folder)
    tensors = {n: t * 0 for n, t in load_file(folder / "model.safetensors").items()}
    tensors["model.embed_tokens.weight"] = torch.eye(size, 32)
    tensors["model.norm.weight"] += 1
    for piece, following in [*itertools.pairwise(CHAIN), ("</s>", "▁b")]:
        tensors["lm_head.weight"][ID[following], ID[piece]] = 1
    save_file(tensors, folder / "model.safetensors")

    def with_text(words, template=None):
        words.save(str(folder / "tokenizer.json"))
        (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
        return folder

    return with_text


def scored(folder, *cases):
    passages = [llm.Passage(text, prompt=prompt) for prompt, text in cases]
    return on_host(llm.score(folder, passages, digest=True))


def test_a_completion_keeps_its_space_and_its_whole_characters(parrot, tmp_path):
    folder, pieces = parrot(library("first")), []
    made = on_host(llm.generate(folder, "b:", llm.Sampling(max_tokens=8), on_text=pieces.append))
    assert pieces == [" b", "b", "\n", "🌊", MARK] and made.text == "".join(pieces)
    assert on_host(llm.decode(folder, [made.prompt_tokens + made.tokens])) == ["b:" + made.text]

    (tmp_path / "in").write_text('{"prompt": "b:", "max_tokens": 8, "stop": null, "seed": null}')
    words = ["batch", folder, tmp_path / "in", "--out", tmp_path / "out", "--device", "reference"]
    assert CliRunner().invoke(app, list(map(str, words))).exit_code == 0
    assert json.loads((tmp_path / "out").read_text())["text"] == made.text


def test_any_tokens_stream_to_the_text_that_their_bytes_spell(parrot):
    tokeniser = on_host(open_folder(parrot(library("first")))).tokeniser
    units = [[piece] for piece in PIECES] + [WAVE] * 3

    def spelled(pieces):
        data = b"".join(
            bytes([int(p[3:5], 16)]) if p.startswith("<0x") else p.replace("▁", " ").encode()
            for p in pieces
            if p not in PIECES[:3]
        )
        text = data.decode(errors="surrogateescape").removeprefix(" ")
        return "".join(MARK if "\udc80" <= each <= "\udcff" else each for each in text)

    for numbers in np.random.default_rng(0).integers(0, len(units), (300, 7)):
        prompt = ["<s>", *(p for n in numbers[:2] for p in units[n]), *["b"] * (numbers[0] % 2)]
        answer = [p for n in numbers[2:] for p in units[n]]
        transcript, shown = Transcript(tokeniser, ids(*prompt)), ""
        for count, token in enumerate(ids(*answer), 1):
            transcript.extend([token])
            shown += transcript.news(ended=count == len(answer))
        assert shown == transcript.answer
        assert tokeniser.decode(ids(*prompt, *answer)) == spelled(prompt + answer)
        if not spelled(prompt).endswith(MARK):
            assert spelled(prompt) + shown == spelled(prompt + answer)


def test_a_character_that_the_prompt_began_is_in_the_completion(parrot):
    folder, prompt = parrot(library("first")), ids("<s>", "▁a", *WAVE[:2])
    assert on_host(llm.generate(folder, prompt, llm.Sampling(max_tokens=2))).text == "🌊"


@pytest.mark.parametrize("style", STYLES)
def test_scored_text_has_the_tokens_of_the_joined_string(parrot, style):
    words = library(style)
    cases = [("a", " b"), ("a:\n", "b"), ("", "a b"), ("a</s>", "b"), ("a ", "b"), ("b a", "b:")]
    lengths = [1, 1, 2, 1, 1, 2]
    wholes = [words.encode(prompt + text).ids for prompt, text in cases]
    as_ids = [(whole[:-n], whole[-n:]) for whole, n in zip(wholes, lengths, strict=True)]
    assert scored(parrot(words), *cases) == scored(parrot(words), *as_ids)


@pytest.mark.parametrize("style", STYLES)
def test_a_prompt_of_ids_stays_and_the_text_gains_no_space(parrot, style):
    cases = [(ids("<s>", "▁a"), " b"), (ids("▁a"), "b"), (ids("▁a", "▁"), "b"), (ids("<s>"), "b")]
    found = [list(each.tokens) for each in scored(parrot(library(style)), *cases)]
    assert found == [ids("▁b"), ids("b"), ids("b"), ids("▁b")]


def test_no_text_is_lost_in_the_first_token(parrot):
    [scores] = scored(parrot(library("first", frame="$A")), ("a", "b b"))
    assert list(scores.tokens) == ids("b", "▁b")


@pytest.mark.parametrize(
    ("style", "ending", "gap", "text"),
    [
        ("first", ":", " ", "bb"),
        ("first", ":", "", " bb"),
        ("first", "</s>", "", " bb"),
        ("prepend", "</s>", "", "bb"),
    ],
)
def test_a_chat_reads_back_the_tokens_that_it_answered(parrot, style, ending, gap, text):
    template = (
        "{% for m in messages %}{% if m.role == 'user' %}{{ m.content }}" + ending + "{% else %}"
    ) + (gap + "{{ m.content }}\n{% endif %}{% endfor %}")
    model = on_host(llm.load(parrot(library(style), template)))
    turn = on_host(llm.chat(model, "b", sampling=llm.Sampling(max_tokens=2), digest=True))
    made = turn.completion
    assert made.text == text
    assert on_host(llm.encode(model, turn.chat))[:-1] == made.prompt_tokens + made.tokens
    [scores] = scored(model, (llm.Chat(turn.chat.messages[:1]), made.text))
    assert (scores.tokens, scores.digest) == (made.tokens, made.digest)
