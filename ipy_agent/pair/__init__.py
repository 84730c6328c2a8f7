"""`/pair`: opening the kernel to an outside agent, which reaches it through `ipy-agent mcp`.

`link.py` joins the two processes, `tools.py` lists what is offered, `pairing.py` runs the calls in the kernel, and
`clients.py` words each client's set-up. The MCP server is `ui/cli/mcp_server.py`.
"""
