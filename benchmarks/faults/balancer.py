"""A TCP load balancer that forwards each connection to a random web node that accepts it."""

import asyncio
import random
import sys
from contextlib import closing, suppress


async def copy_stream(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()


async def run_balancer(port: int, *node_ports: int) -> None:
    async def handle_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        for node_port in random.sample(node_ports, len(node_ports)):
            with suppress(OSError):
                node_reader, node_writer = await asyncio.open_connection("127.0.0.1", node_port)
                await asyncio.gather(copy_stream(reader, node_writer), copy_stream(node_reader, writer))
                break
        writer.close()

    await (await asyncio.start_server(handle_connection, "127.0.0.1", port)).serve_forever()


if __name__ == "__main__":
    asyncio.run(run_balancer(*map(int, sys.argv[1:])))
