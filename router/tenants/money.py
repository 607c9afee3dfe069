"""Money in integers. An amount is in billionths of the currency, and a token's price in trillionths."""

from decimal import Decimal

import msgspec

from outrider.engines.wire.chat import Usage
from outrider.policies import Price

UNIT = 10**9
FINER = 1000  # a price's units in one of an amount's


class Rates(msgspec.Struct, frozen=True):
    input: int
    cached: int
    output: int

    @classmethod
    def of(cls, price: Price) -> "Rates":
        stated = price.input, price.input if price.cached is None else price.cached, price.output
        return cls(*(round(Decimal(str(each)) * 10**6) for each in stated))

    def cost(self, usage: Usage) -> int:
        cached = min(usage.cached, usage.input)
        return rounded_up(
            (usage.input - cached) * self.input + cached * self.cached + usage.output * self.output
        )


def amount_of(currency: float) -> int:
    return int(Decimal(str(currency)) * UNIT)


def rounded_up(fine: int) -> int:
    return -(-fine // FINER)
