"""An HTTP/1.1 client over httptools. aiohttp's own would be a third of all that a request costs the gateway."""
