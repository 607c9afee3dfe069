"""What the client is told when every attempt has failed."""

from outrider.engines.remote.failure import Failure, Kind
from outrider.engines.wire.errors import ApiError

Trail = list[tuple[str, Failure]]  # with each model's name


def final_error(trail: Trail, *, begun: bool) -> ApiError:
    """The last failure decides, unless it only shows that a fallback is set up wrongly."""
    telling = [failure for _, failure in trail if failure.kind is not Kind.UNUSABLE]
    last = telling[-1] if telling else trail[0][1]
    if last.kind is Kind.REFUSED or (not begun and last.from_upstream and _is_the_clients_to_see(last)):
        code = "context_length_exceeded" if last.kind is Kind.OVERFLOW else last.code
        return ApiError(
            last.status, last.message, code=code, retry_after=last.retry_after, original=last.original
        )
    causes = dict.fromkeys(f"{model}: {_describe(failure)}" for model, failure in trail)
    message = f"{'The answer was cut short' if begun else 'No model could answer'}. {'; '.join(causes)}"
    status = {503: 503, 529: 503, 504: 504}.get(last.status, 502)
    code = "upstream_timeout" if status == 504 else "upstream_failed" if last.from_upstream else last.code
    return ApiError(status, message, code=code or "upstream_failed", retry_after=last.retry_after)


def _is_the_clients_to_see(failure: Failure) -> bool:
    return failure.kind is Kind.OVERFLOW or failure.status in (404, 429) or failure.code == "queue_full"


def _describe(failure: Failure) -> str:
    if failure.status in (401, 403) and failure.from_upstream:  # the message may show a part of the key
        return f"it refused the gateway's credentials, with status {failure.status}"
    return f"status {failure.status}, {failure.message[:300]}" if failure.from_upstream else failure.message
