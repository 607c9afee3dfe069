"""The real speculator and controller, in a simulated world with known costs and odds."""

import random

import pytest

from outrider.draft.controller import Measured
from outrider.draft.costs import StepCost
from outrider.draft.speculator import Speculator

TARGET = StepCost({1: 0.040, 8: 0.043, 12: 0.046, 24: 0.080, 48: 0.150})
DRAFT = StepCost({1: 0.004, 12: 0.007, 48: 0.017})


class Stream:
    """It ends where its truth does, and has no limit that would give that away."""

    remaining = 10_000

    def __init__(self, truth, prompt):
        self.truth, self.prompt, self.tokens, self.read = truth, prompt, truth[:prompt], 0

    @property
    def generated(self):
        return len(self.tokens) - self.prompt

    @property
    def left(self):
        return len(self.truth) - len(self.tokens)


class World:
    """It is the draft model too: one that is sure of itself, and right with the chance `skill`."""

    def __init__(self, skill, draft=DRAFT):
        self.skill, self.draft, self.clock, self.random = skill, draft, 0.0, random.Random(0)
        self.speculator = Speculator(Measured(TARGET, draft), self)

    def lag(self, stream):
        return len(stream.tokens) - stream.read

    def catch_up(self, streams):
        rows = self.draft.rows_within(0.2)
        for stream in streams:
            read = min(rows, self.lag(stream) - 1)
            self.clock += self.draft.seconds(read, beside=1)
            stream.read, rows = stream.read + read, rows - read
        return [self.lag(stream) == 1 for stream in streams]

    def guess(self, streams, guesses):
        self.clock += self.draft.seconds(len(streams))
        for stream, so_far in zip(streams, guesses, strict=True):
            stream.read = len(stream.tokens) + len(so_far)
        return [(s.truth[s.read] if self.random.random() < self.skill else 0, -0.2) for s in streams]

    def speedup(self, count, rounds=4, text=None, prompt=100, answer=200):
        self.clock = 0.0
        for _ in range(rounds):
            texts = [text or self.random.sample(range(1, 50000), prompt + answer) for _ in range(count)]
            streams = everyone = [Stream(each, prompt) for each in texts]
            while streams := [stream for stream in streams if stream.left]:
                self.step(streams)
            for stream in everyone:
                self.speculator.finished(stream)
        return rounds * answer * TARGET.seconds(count) / self.clock

    def step(self, streams):
        started, outcomes = self.clock, []
        proposals = self.speculator.propose({s: min(23, s.left - 1) for s in streams}, len(streams))
        self.clock += TARGET.seconds(sum(1 + proposal.sent for proposal in proposals.values()))
        for stream, proposal in proposals.items():
            ahead = stream.truth[len(stream.tokens) :]
            right = next((n for n, guess in enumerate(proposal.guesses) if guess != ahead[n]), proposal.sent)
            stream.tokens += ahead[: right + 1]
            stream.read = min(stream.read, len(stream.tokens) - 1)
            outcomes.append((proposal, ahead[: right + 1]))
        self.speculator.learn(outcomes, self.clock - started)


@pytest.mark.parametrize("streams", [1, 2, 4, 8, 16, 32])
@pytest.mark.parametrize("skill", [0.0, 0.2, 0.7])
def test_speculation_never_costs_more_than_five_percent(streams, skill):
    assert World(skill).speedup(streams) > 0.95


def test_a_draft_as_dear_as_the_target_is_left_unused():
    assert World(0.9, draft=TARGET).speedup(1) > 0.95


@pytest.mark.parametrize(("skill", "least"), [(0.5, 1.35), (0.7, 1.8), (0.95, 3.6)])
def test_a_good_draft_is_used_nearly_as_well_as_it_can_be(skill, least):
    assert World(skill).speedup(1) > least


@pytest.mark.parametrize(("prompt", "rounds"), [(100, 4), (3000, 30)])
def test_a_draft_that_becomes_useful_again_is_found(prompt, rounds):
    world = World(0.0)
    world.speedup(1)
    world.skill = 0.8
    assert world.speedup(1, rounds, prompt=prompt) > 1.3


def test_the_draft_stops_reading_long_prompts_for_short_answers():
    world = World(0.8)
    world.speedup(1, rounds=10, prompt=2000, answer=5)
    assert world.speedup(1, rounds=30, prompt=2000, answer=5) > 0.95


def test_text_that_repeats_is_looked_up_whatever_the_draft_does():
    assert World(0.0).speedup(1, text=list(range(1, 61)) * 5) > 7


def test_the_cost_curve_follows_a_machine_that_slows_down():
    cost = StepCost({1: 0.04, 48: 0.15})
    for _ in range(40):
        cost.observe(1, 0.08)
        cost.observe(96, 0.9)
    assert cost.seconds(48 // 2) == pytest.approx(2 * (0.04 + 0.11 * 23 / 47), rel=0.01)
    assert cost.rows_within(0.455) == 48


def test_the_prompt_budget_recovers_from_a_slow_spell():
    cost = StepCost({1: 0.04, 48: 0.15})
    for slowness in [6] * 10 + [1] * 20:
        cost.observe(rows := cost.rows_within(0.25), slowness * 0.15 * rows / 48)
    assert cost.rows_within(0.25) > 75


def test_one_slow_point_at_start_up_does_not_spoil_the_curve():
    assert StepCost({1: 0.04, 4: 0.12, 8: 0.043, 48: 0.15}).seconds(4) < 0.043
