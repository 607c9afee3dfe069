import os
import subprocess
import sys
from collections import Counter

import pytest
import torch
from scipy.stats import chisquare

from outrider.draft.verify.interface import Check, Sampling, verify
from outrider.draft.verify.reference import verify_reference

SAMPLINGS = [
    Sampling(),
    Sampling(temperature=1.0, seed=1),
    Sampling(temperature=0.7, top_k=5, seed=2),
    Sampling(temperature=1.5, top_p=0.8, seed=-3),
    Sampling(temperature=2.0, top_p=0.6, top_k=20, seed=2**63),
    Sampling(temperature=1.0, top_p=0.0, seed=5),
    Sampling(temperature=1.0, top_k=10**12, seed=6),
]


def assert_agrees_with_the_reference(verifier, vocabulary):
    """Check n has n right guesses, then a wrong one, then a right one that must not count."""
    torch.manual_seed(vocabulary)
    logits, checks = [], []
    for right, sampling in enumerate(SAMPLINGS):
        rows = torch.randn(right + 3, vocabulary) * 3
        own = verify(verify_reference, rows, [Check(sampling, 10 + i) for i in range(len(rows))])
        guesses = [verdict.tokens[0] for verdict in own[:-1]]
        guesses[right] = (guesses[right] + 1) % vocabulary
        logits.append(rows)
        checks.append(Check(sampling, 10, guesses))
    got, wanted = (verify(each, torch.cat(logits), checks) for each in (verifier, verify_reference))
    assert [len(verdict.tokens) for verdict in wanted] == list(range(1, len(SAMPLINGS) + 1))
    for ours, theirs in zip(got, wanted, strict=True):
        assert ours.tokens == theirs.tokens
        assert ours.logprobs == pytest.approx(theirs.logprobs, abs=1e-4)


@pytest.mark.parametrize("vocabulary", [2, 37, 1000, 49152])
def test_the_c_verifier_agrees_with_the_reference(native, vocabulary):
    assert_agrees_with_the_reference(native.verifier, vocabulary)


@pytest.mark.triton
@pytest.mark.parametrize("vocabulary", [37, 4500])
def test_the_triton_verifier_agrees_with_the_reference(vocabulary):
    from outrider.draft.verify.triton import verify_triton

    assert_agrees_with_the_reference(verify_triton, vocabulary)


COMPILE = """
import sys, triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from outrider.draft.verify.triton import BLOCK, WARPS, choose_tokens, count_accepted

choose = ["*fp32", "i32", "i32", "*fp32", "*i32", "*i32", "*fp32", "constexpr"]
for kernel, types, constants, warps in [
    (choose_tokens, choose, {"BLOCK": BLOCK}, WARPS),
    (count_accepted, ["*i32"] * 4, {}, 1),
]:
    source = ASTSource(kernel, dict(zip(kernel.arg_names, types)), constants)
    target = GPUTarget("cuda", int(sys.argv[1]), 32)
    print(len(triton.compile(source, target=target, options={"num_warps": warps}).asm["cubin"]))
"""


@pytest.mark.triton
@pytest.mark.parametrize("capability", ["80", "90"])
def test_the_triton_kernels_compile_for_a_gpu(capability, tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", COMPILE, capability]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [int(size) > 1000 for size in done.stdout.split()] == [True, True]


def test_of_equal_logits_greedy_takes_the_lowest_id(native):
    logits = torch.zeros(1, 100)
    logits[0, [70, 21, 38]] = 1
    for verifier in (native.verifier, verify_reference):
        assert verify(verifier, logits, [Check(Sampling(), 0)])[0].tokens == [21]


@pytest.mark.parametrize("vary", ["seed", "position"])
def test_draws_follow_the_truncated_softmax(native, vary):
    logits = torch.tensor([0.4, 0.02, 0.25, 0.15, 0.1, 0.08]).log()
    draws = range(20000)
    checks = [
        Check(Sampling(1.0, top_p=0.85, top_k=5, seed=n if vary == "seed" else 7), 7 if vary == "seed" else n)
        for n in draws
    ]
    counts = Counter(v.tokens[0] for v in verify(native.verifier, logits.repeat(len(draws), 1), checks))
    kept = {0: 0.4, 2: 0.25, 3: 0.15, 4: 0.1}
    assert set(counts) == set(kept)
    assert chisquare([counts[t] for t in kept], [p / 0.9 * len(draws) for p in kept.values()]).pvalue > 0.001
