"""What serves when there is no file."""

from outrider.engines.wire.options import LocalModel
from outrider.router.config.schema import Config, RouteConfig

_FAMILY = "HuggingFaceTB/SmolLM2-"
SMALL, LARGE, DRAFT = (f"{_FAMILY}{size}-Instruct" for size in ("360M", "1.7B", "135M"))


def default_config(small: str | None = None, large: str | None = None, draft: str | None = None) -> Config:
    large = large or LARGE
    if not draft and large.startswith(_FAMILY):  # another family would not share the draft's tokenizer
        draft = DRAFT
    return Config(
        models={"small": LocalModel(path=small or SMALL), "large": LocalModel(path=large, draft=draft)},
        routes={"auto": RouteConfig(models=["small", "large"], aliases=["*"])},
    )
