"""A server's side of TLS."""

import ssl

from outrider.engines.wire.errors import SetupError


def tls_context(certificate: str, key: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, password="")  # or it would ask on the terminal
    except OSError as error:
        advice = "Write two PEM files that match, with no password on the key."
        raise SetupError(
            f"cannot use server.tls_cert and server.tls_key: {error.strerror}. {advice}"
        ) from None
    return context
