import copy
import json

import pytest

from outrider.policies import Request
from outrider.policies.builtin import difficulty

EASY = [
    "Hi there!",
    "What is the capital of France?",
    "What is 2+2?",
    "Translate 'good morning' into Spanish.",
    "Tell me a joke about cats.",
    "Who wrote Hamlet?",
    "What is graphic design?",
    "What is Python?",
    "Write a haiku about rain.",
    "",
]
HARD = [
    "Prove that there are infinitely many primes.",
    "Design a distributed rate limiter and analyse its trade-offs.",
    "Why does this crash?\n```python\ndef f(x): return x[0]\n```",
    "Write a Python function that finds the longest palindromic substring.",
    "A train leaves at 9:15 at 80 km/h and another at 10:00 at 110 km/h. When does the second catch up?",
    "Write a lock-free queue in C++.",
    "Find all x such that 3x+5=2x-7",
    "Hi! Can you write a SQL query for the second highest salary? Thanks!",
    "Explain in detail how TCP congestion control works.",
]


def conversation(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


@pytest.mark.parametrize("text", EASY + HARD)
def test_easy_prompts_go_small_and_hard_ones_large(text):
    route = difficulty(["small", "large"])(Request.from_text(text))
    assert route.model == ("small" if text in EASY else "large")


def test_three_models_split_the_range_in_three():
    route = difficulty(["a", "b", "c"])
    assert [route(Request.from_text(text)).model for text in (EASY[0], HARD[4], HARD[1])] == ["a", "b", "c"]


def test_only_what_the_user_asks_now_is_judged():
    system = {"role": "system", "content": " ".join(HARD) * 20}
    assert Request([system, *conversation(HARD[0], "Done.", "Thanks, bye!")]).difficulty < 0.3


def test_a_go_ahead_is_as_hard_as_what_it_goes_on_with():
    assert Request(conversation(HARD[1], "Shall I?", "Yes, go ahead")).difficulty > 0.5


def test_text_joins_the_parts_of_the_last_user_message():
    parts = [{"type": "text", "text": "a"}, {"type": "image_url"}, 7, {"type": "text", "text": "b"}]
    assert Request(conversation("old", "x", parts, None)).text == "a\nb"


def test_a_request_is_read_only():
    request = Request.from_text("Hi", tools=[{"type": "function"}])
    with pytest.raises(AttributeError):
        request.text = "other"
    for mapping in (request.messages[0], request.tools[0], request.headers):
        with pytest.raises(TypeError):
            mapping["key"] = "value"
    assert json.loads(json.dumps(request.messages)) == list(copy.deepcopy(request.messages))
