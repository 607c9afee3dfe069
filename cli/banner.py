"""What `serve` and `worker` print once they are ready."""

import json
import shlex
from collections.abc import Mapping


def print_banner(url: str, models: Mapping[str, str], model_to_try: str, *, needs_key: bool = False) -> None:
    width = max(map(len, models))
    body = json.dumps(
        {"model": model_to_try, "messages": [{"role": "user", "content": "Hello!"}], "temperature": 0}
    )
    key = ' -H "Authorization: Bearer $KEY"' if needs_key else ""
    lines = [
        f"\nOutrider is ready at {url}/v1\n",
        *(f"  {name:{width}}  {description}" for name, description in models.items()),
        "\nTry it:\n",
        f"  curl -i {url}/v1/chat/completions{key} -d {shlex.quote(body)}\n",
    ]
    print("\n".join(lines), flush=True)
