"""The floor for a proxy in Python: aiohttp and msgspec, one field rewritten, and nothing else."""

import asyncio
import sys

import aiohttp
import msgspec
import uvloop
from aiohttp import web

FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])
JSON = {"content-type": "application/json"}


async def main(port: int, upstream: str) -> None:
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar()
    )

    async def handle(request: web.BaseRequest) -> web.StreamResponse:
        body = msgspec.json.encode(FIELDS.decode(await request.read()) | {"model": "mock"})
        async with session.post(f"{upstream}/chat/completions", data=body, headers=JSON) as reply:
            if reply.content_type == "application/json":
                return web.Response(body=await reply.read(), status=reply.status, headers=JSON)
            response = web.StreamResponse(headers={"content-type": reply.content_type})
            await response.prepare(request)
            async for data in reply.content.iter_any():
                await response.write(data)
            return response

    server = web.Server(handle, handler_cancellation=True, access_log=None)
    await (await asyncio.get_running_loop().create_server(server, "127.0.0.1", port)).serve_forever()


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1]), sys.argv[2]))
