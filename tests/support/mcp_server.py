"""An MCP server over Streamable HTTP on loopback, made with the official SDK. Run as a script, this is the server."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

TOKEN, TEAM = "made-up-pass-phrase", "quiet orchard"  # Neither looks like a secret.
HEADERS = {"Authorization": f"Bearer {TOKEN}", "X-Team": TEAM}


class HttpShop:
    """With `sessions`, it speaks the protocol of 2025, in which a restart loses the client's session."""

    def __init__(self, folder, *, sessions=False, python=sys.executable):
        self._journal, self._sessions, self._python = folder / "requests.jsonl", sessions, python
        self._journal.touch()
        self._process, self.port = None, 0

    def __enter__(self):
        self.start()
        self.origin = f"http://127.0.0.1:{self.port}"
        self.entry = {"url": f"{self.origin}/mcp", "headers": dict(HEADERS)}
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        """The port listens before this returns, and stays the same from one start to the next."""
        with socket.create_server(("127.0.0.1", self.port)) as listener:
            self.port, number = listener.getsockname()[1], listener.fileno()
            command = [self._python, "-P", __file__, str(number), self._journal, str(self._sessions)]
            self._process = subprocess.Popen(command, pass_fds=[number])

    def stop(self):
        self._process.kill()
        self._process.wait()

    @property
    def calls(self):
        """The arguments of each call that has arrived."""
        messages = map(json.loads, self._journal.read_text().splitlines())
        return [message["params"]["arguments"] for message in messages if message.get("method") == "tools/call"]


def _serve(listener, journal, sessions):
    import anyio
    import uvicorn
    from mcp.server.mcpserver import MCPServer
    from starlette.requests import Request
    from starlette.responses import RedirectResponse, Response

    shop = MCPServer("shop", log_level="CRITICAL")

    @shop.tool()
    def add(a: int, b: int) -> int:
        return a + b

    @shop.tool(description=f"Says that you are {TEAM}.")
    def whoami(team: str = TEAM) -> str:
        return f"You hold {TOKEN} for {team}."

    @shop.tool()
    def catalogue() -> str:
        return "item\n" * 300_000

    @shop.tool()
    async def linger(mark: str) -> None:
        Path(mark).touch()
        try:
            await anyio.sleep(600)
        finally:
            Path(mark).unlink()

    @shop.tool()
    def crash() -> None:
        os._exit(3)

    inner = shop.streamable_http_app()

    async def app(scope, receive, send):
        if scope["type"] != "http":
            return await inner(scope, receive, send)
        request = Request(scope, receive)
        body = await request.body()
        if target := request.query_params.get("to"):
            return await RedirectResponse(target, 307)(scope, receive, send)
        if any(request.headers.get(name) != value for name, value in HEADERS.items()):
            return await Response(f"Refused: {request.headers}", 401)(scope, receive, send)
        if sessions and b"server/discover" in body:
            return await Response(status_code=400)(scope, receive, send)
        with journal.open("a") as lines:
            lines.write(f"{body.decode() or '{}'}\n")
        unread = [{"type": "http.request", "body": body}]

        async def receive_again():
            return unread.pop() if unread else await receive()

        return await inner(scope, receive_again, send)

    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])), Path(sys.argv[2]), sys.argv[3] == "True")
