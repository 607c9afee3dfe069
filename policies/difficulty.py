"""A plain difficulty score: named signals add their weights, and a logistic curve maps the sum to 0..1."""

import string
from collections.abc import Iterable
from itertools import islice
from math import exp, log2

import msgspec

_BIAS = -1.1
_ENDS = 1500  # characters that are read from each end of a long text
_TURNS_BACK = 4
_SPACED = bytes.maketrans(string.punctuation.encode(), b" " * len(string.punctuation))
_NOT_DIGITS = bytes(byte for byte in range(256) if byte not in string.digits.encode())


def _words(text: str) -> frozenset[bytes]:
    return frozenset(text.encode().split())


# A signal's first word counts for its whole weight, and a second for half as much again.
_VOCABULARIES = {
    "reasoning": (
        1.6,
        _words(
            "prove proof derive deduce justify analyze analyse critique evaluate compare assess optimize "
            "optimise diagnose architect tradeoff tradeoffs offs implications rigorous rigorously "
            "counterexample paradox puzzle riddle reasoning"
        ),
    ),
    "mathematics": (
        1.4,
        _words(
            "solve equation equations integral integrate derivative theorem lemma probability matrix "
            "eigenvalue eigenvalues polynomial irrational induction primes converges divisible modulo "
            "variance logarithm remainder inequality infinitely integers roots"
        ),
    ),
    "programming": (
        1.0,
        _words(
            "debug refactor algorithm function complexity recursion concurrency concurrent deadlock mutex "
            "lock queue cache thread threads distributed sql query regex traceback compiler parser python "
            "javascript typescript rust java golang bash kubernetes schema bug code program script server "
            "api http tcp database"
        ),
    ),
    "a specialist field": (
        0.9,
        _words(
            "liability statute contract jurisdiction plaintiff diagnosis dosage contraindications patient "
            "quantum thermodynamics relativity macroeconomic monetary valuation cryptographic"
        ),
    ),
    "making something": (0.6, _words("write implement design build create draft develop fix")),
    "explanation": (
        0.7,
        _words("explain why discuss detail detailed step steps essay contrast plan strategy"),
    ),
    "a simple task": (-0.5, _words("capital translate spell synonym define rephrase rewrite summarize joke")),
}
_CODE = (b"```", b"#include", b"();", b"=>", b"){", b") {", b"):\n", b"c++")
_NOTATION = (b"^", b"\\frac", b"\\sum", b"\\int", b"sqrt(", b"=", *(sign.encode() for sign in "∫∑√≤≥"))
_PROSE = (
    string.ascii_letters + string.digits + " \n.,:?!'\"-"
).encode()  # every mark above has something else
_FOLLOW_UP = _words(
    "yes yeah yep ok okay sure please go ahead on do it continue proceed that next more and why how so are "
    "you really now again"
)


class Difficulty(msgspec.Struct, frozen=True):
    score: float
    signals: tuple[str, ...]


def judge(turns: Iterable[str]) -> Difficulty:
    """Takes the user's messages, latest first. A mere "go ahead" is as hard as what it goes on with."""
    for text in islice(turns, _TURNS_BACK):
        sample = text if len(text) <= 2 * _ENDS else f"{text[:_ENDS]} {text[-_ENDS:]}"
        data = sample.encode(errors="replace").lower()
        if not (words := set(data.translate(_SPACED).split())) <= _FOLLOW_UP:
            weights = _weigh(data, words)
            signals = sorted(weights, key=lambda name: -abs(weights[name]))
            return Difficulty(1 / (1 + exp(-_BIAS - sum(weights.values()))), tuple(signals))
    return Difficulty(0.05, ("short",))


def _weigh(data: bytes, words: set[bytes]) -> dict[str, float]:
    length = min(1.2, 0.35 * log2(max(len(data), 60) / 100))
    weights = {"long" if length > 0 else "short": length}
    for name, (weight, vocabulary) in _VOCABULARIES.items():
        if found := len(vocabulary & words):
            weights[name] = weight * (1.5 if found > 1 else 1)
    if data.translate(None, _PROSE):
        if any(mark in data for mark in _CODE):
            weights["code"] = 1.3
        if any(mark in data for mark in _NOTATION):
            weights["notation"] = 1.4
    if b"?" in data and len(data) > 80 and len(data.translate(None, _NOT_DIGITS)) > 2:
        weights["a question about numbers"] = 1.3
    return weights
