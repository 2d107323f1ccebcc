"""What is refused before anything is loaded, and the hub."""

import hashlib
import http.server
import json
import os
import subprocess
import sys
import threading

import pytest
import torch
from llm.llm_support import edit_json, on_host, random_model, refusal, with_room
from safetensors.torch import load_file, save_file

import spectralmc as smc
from effects.process import MeasureRoom
from spectralmc import llm
from spectralmc.checks.benchmarks.llm_shapes import GPT_OSS_120B
from spectralmc.llm.loading.folder import open_folder

COMMIT = "ab" * 20


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "gpt2"}, "the architecture 'gpt2' is not supported"),
        ({"model_type": ["llama"]}, "is not supported"),
        ({"architectures": ["GptOssForSequenceClassification"]}, "architectures is"),
        ({"hidden_act": "gelu"}, "hidden_act is 'gelu'"),
        ({"auto_map": {"AutoModel": "own.Model"}}, "never run"),
        ({"final_logit_softcapping": 30.0}, "'final_logit_softcapping' is not supported"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor is 0.5"),
        ({"swiglu_alpha": 1.0}, "swiglu_alpha"),
        ({"rope_parameters": {"rope_type": "longrope"}}, "'longrope' is not supported"),
        ({"rope_parameters": {"rope_type": "yarn", "factor": 2, "mscale": 0.7}}, ".mscale is"),
        ({"rope_parameters": {"rope_type": "default", "factor": 2}}, ".factor is 2"),
        ({"rope_parameters": {"mrope_section": [2, 3, 3]}}, ".mrope_section' is not supported"),
        ({"pruned_heads": {"0": [1]}}, "'pruned_heads' is not supported"),
        ({"add_cross_attention": True}, "'add_cross_attention' is not supported"),
        ({"num_experts": 5}, "num_experts is 5"),
        ({"rope_parameters": {"rope_type": "linear"}}, "rope_parameters.factor is missing"),
        ({"rope_scaling": {"rope_type": "linear", "factor": 2}}, "disagree"),
        ({"quantization_config": {"quant_method": "awq"}}, "'awq' is not supported"),
        ({"num_key_value_heads": 3}, "a divisor"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers is 1000000000"),
        ({"num_experts_per_tok": 7}, "from 1 to 6"),
        ({"layer_types": ["full_attention", "linear_attention"]}, "layer_types"),
        ({"rms_norm_eps": float("nan")}, "rms_norm_eps is nan"),
        ({"hidden_size": "32"}, "hidden_size is '32'"),
        ({"eos_token_id": "</s>"}, "eos_token_id"),
        ({"vocab_size": 8301}, "model.embed_tokens.weight is bfloat16[8300,32]"),
        ({"num_hidden_layers": 3, "layer_types": None}, "no shard holds model.layers.2."),
        ({"num_hidden_layers": 1, "layer_types": None}, "no use for the tensor 'model.layers.1."),
        ({"attention_bias": False}, "no use for the tensor 'model.layers.0.self_attn.k_proj.bias"),
    ],
)
def test_a_config_is_refused_by_name(copy, changes, cause):
    edit_json(copy / "config.json", **changes)
    assert cause in refusal(llm.load(copy))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "not JSON"),
        ("[]", "not a JSON object"),
        ('{"a":' * 9999, "nested"),
        ('{"a":1,"a":2}', "two"),
    ],
)
def test_unreadable_json(copy, text, cause):
    (copy / "config.json").write_text(text)
    message = refusal(llm.load(copy))
    assert "config.json" in message and cause in message


def with_header(data, change):
    size = int.from_bytes(data[:8], "little")
    header = json.loads(data[8 : 8 + size])
    header["model.norm.weight"] |= change
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data[8 + size :]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-1], "damaged: its header describes"),
        (lambda data: data + b"\0", "damaged: its header describes"),
        (lambda data: b"", "damaged"),
        (lambda data: b"\xff" * 8 + data[8:], "damaged"),
        (lambda data: data[:8] + b"?" + data[9:], "damaged: in its header"),
        (lambda data: with_header(data, {"data_offsets": [0, 64]}), "damaged"),
        (lambda data: with_header(data, {"shape": [-32]}), "damaged"),
        (lambda data: with_header(data, {"shape": [2**70]}), "damaged"),
        (lambda data: with_header(data, {"dtype": "I16"}), "has the type 'I16'"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_damaged_shard_is_named(copy, damage, cause):
    shard = copy / "model.safetensors"
    shard.write_bytes(damage(shard.read_bytes()))
    message = refusal(llm.load(copy))
    assert message.startswith(str(shard)) and cause in message


def test_missing_and_foreign_shards(copy):
    (copy / "model.safetensors").rename(copy / "one.safetensors")
    assert "it has no model.safetensors" in refusal(llm.load(copy))
    for name, cause in [("two.safetensors", "has no two"), ("../x", "not the name of a file")]:
        index = {"weight_map": {"a": "one.safetensors", "b": name}}
        (copy / "model.safetensors.index.json").write_text(json.dumps(index))
        assert cause in refusal(llm.load(copy))


def test_a_stored_output_table_unties_only_if_it_differs(tmp_path):
    random_model("llama", tie_word_embeddings=True).save_pretrained(tmp_path)
    tensors = load_file(tmp_path / "model.safetensors")
    tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = torch.ones(8)
    for shift, kept in (0, False), (1, True):
        tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"] + shift
        save_file(tensors, tmp_path / "model.safetensors")
        assert ("lm_head.weight" in on_host(open_folder(tmp_path)).stored.ends) == kept


def test_a_model_too_large_is_refused_from_its_config_alone(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(GPT_OSS_120B))
    message = refusal(llm.load(tmp_path), with_room(24 * 10**9))
    assert (
        "too large for the device: loading it needs 67 GB of memory, and 24 GB is free" in message
    )


def test_a_prompt_past_the_context_is_refused_before_loading(folder):
    assert "context length of 2,048" in refusal(llm.generate(folder, "x" * 2048))
    assert "context length of 2,048" in refusal(llm.score(folder, [llm.Passage("x" * 2049)]))


def test_free_memory_is_known_except_in_a_dry_run(run, folder):
    assert 1e6 < run(MeasureRoom()).free_bytes < 1e14
    pieces = []
    rehearsed = smc.dry_run(
        llm.generate(folder, "a", llm.Sampling(max_tokens=3), on_text=pieces.append), smc.Cuda(0)
    )
    assert rehearsed.failure is None and not pieces


def test_a_path_that_is_no_folder_does_not_reach_the_hub(tmp_path):
    assert "neither a folder" in refusal(llm.load(str(tmp_path / "absent")))


@pytest.fixture
def hub(copy, tmp_path):
    """Serves `copy` as owner/model. Gives a function that runs `generate` against it."""
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            path, files = self.path.partition("?")[0], sorted(copy.iterdir())
            asked.append(path)
            if "/owner/model" not in path:
                return self.send_error(404)
            if "/resolve/" in path:
                body = (copy / path.rpartition("/")[2]).read_bytes()
            elif "/tree/" in path:
                entries = [{"path": each.name, "size": each.stat().st_size} for each in files]
                body = json.dumps([e | {"type": "file", "oid": COMMIT} for e in entries]).encode()
            else:
                siblings = [{"rfilename": each.name} for each in files]
                body = json.dumps(
                    {"id": "owner/model", "sha": COMMIT, "siblings": siblings}
                ).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.end_headers()
            return self.wfile.write(body * (self.command == "GET"))

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    def generate(name, **more):
        environment = {k: v for k, v in os.environ.items() if not k.startswith("HF_")}
        environment |= {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }
        environment |= {"HF_HOME": str(tmp_path / "cache"), **more}
        command = [sys.executable, "-m", "spectralmc", "generate", name, "--prompt", "a", "--json"]
        command += ["--max-tokens", "1", "--device", "reference"]
        ended = subprocess.run(command, env=environment, capture_output=True, text=True)
        return json.loads(ended.stdout), asked

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield generate
        server.shutdown()


@pytest.mark.slow
def test_a_hub_name_fetches_only_what_is_needed_and_then_works_offline(hub, copy):
    (copy / "modeling.py").write_text("raise SystemExit")
    result, asked = hub("owner/model@v1")
    expected = on_host(llm.generate(copy, "a", llm.Sampling(max_tokens=1), digest=True))
    assert result["digest"] == expected.digest
    assert any("/v1" in path for path in asked) and not any("modeling" in path for path in asked)
    assert hub("owner/model@v1", HF_HUB_OFFLINE="1")[0] == result


@pytest.mark.slow
def test_the_hub_is_refused_before_the_weights_come(hub, copy):
    assert "owner/absent: this is no folder here" in hub("owner/absent")[0]["error"]
    edit_json(copy / "config.json", model_type="mamba")
    result, asked = hub("owner/model")
    assert "'mamba' is not supported" in result["error"]
    assert not any(path.endswith(".safetensors") for path in asked)
