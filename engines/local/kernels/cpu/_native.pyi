# `isa` indexes instruction_sets(). Tensors are passed by address, and `width` is bytes per number.

def instruction_sets() -> tuple[str, ...]: ...
def set_threads(threads: int, /) -> None: ...
def quantize(
    isa: int,
    source: int,
    width: int,
    parts: int,
    outputs: int,
    groups: int,
    panels: int,
    packed: int,
    scales: int,
    /,
) -> None: ...
def linear(
    isa: int,
    weights: int,
    scales: int,
    norm: int,
    epsilon: float,
    width: int,
    finish: int,
    inputs: int,
    outputs: int,
    x: int,
    out: int,
    rows: int,
    /,
) -> None: ...
def attention(
    isa: int,
    layer_cache: int,
    block_stride: int,
    rotary: int,
    width: int,
    heads: int,
    kv_heads: int,
    head_size: int,
    table: int,
    spans: int,
    qkv: int,
    out: int,
    /,
) -> None: ...
def verify(
    isa: int,
    logits: int,
    reals: int,
    integers: int,
    starts: int,
    tokens: int,
    logprobs: int,
    accepted: int,
    rows: int,
    vocabulary: int,
    stride: int,
    checks: int,
    /,
) -> None: ...
