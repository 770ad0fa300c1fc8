"""GPT-2 with our kernels plugged in through transformers' attention interface."""

import copy
from collections import Counter

import pytest
import torch

from tutorlib import kernels

transformers = pytest.importorskip("transformers")


def with_our_attention(model):
    """A copy of `model` for unpadded batches, and a count of the kernels that it calls."""
    calls = Counter()

    def attend(module, q, k, v, mask, *, scaling, dropout, **_):
        assert mask is None and not dropout
        decoding = q.shape[2] == 1
        calls["decode" if decoding else "attention"] += 1
        if decoding:
            out = kernels.decode_attention(q, k, v, scale=scaling)
        else:
            out = kernels.attention(q, k, v, causal=True, scale=scaling)
        return out.transpose(1, 2), None

    transformers.AttentionInterface.register("tutorlib", attend)
    ours = copy.deepcopy(model)
    ours.set_attn_implementation("tutorlib")
    return ours, calls


@pytest.fixture
def gpt2(device):
    # Weights larger than the default, under which attention is so flat that any mask would pass.
    sizes = {"n_layer": 2, "n_head": 2, "n_embd": 48, "vocab_size": 200, "initializer_range": 0.3}
    config = transformers.GPT2Config(**sizes, bos_token_id=None, eos_token_id=None)
    return transformers.GPT2LMHeadModel(config).to(device).eval().requires_grad_(False)


def test_the_logits_are_the_same_in_one_piece_and_through_the_cache(gpt2):
    ours, calls = with_our_attention(gpt2)
    tokens = torch.randint(200, (2, 70), device=gpt2.device)
    expected = copy.deepcopy(gpt2).double()(tokens).logits.float()
    cache, pieces = None, []
    for piece in tokens.split([45, 24, 1], dim=1):
        output = ours(piece, past_key_values=cache, use_cache=True)
        cache, pieces = output.past_key_values, [*pieces, output.logits]
    for logits in (torch.cat(pieces, dim=1), ours(tokens).logits):
        torch.testing.assert_close(logits, expected, rtol=1e-4, atol=1e-4)
    assert calls == {"attention": 6, "decode": 2}


def test_greedy_decoding_gives_the_same_tokens(gpt2):
    ours, calls = with_our_attention(gpt2)
    prompt = torch.randint(200, (2, 25), device=gpt2.device)
    mine, theirs = (m.generate(prompt, max_new_tokens=16, do_sample=False) for m in (ours, gpt2))
    assert torch.equal(mine, theirs) and len(mine[0, 25:].unique()) > 4
    assert calls == {"attention": 2, "decode": 30}
