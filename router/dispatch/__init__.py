"""Gets a request its answer: retries, fallbacks, and rescue in mid-stream."""
