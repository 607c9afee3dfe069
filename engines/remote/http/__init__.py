"""An HTTP/1.1 client over httptools. aiohttp's own would be a third of what a request costs."""
