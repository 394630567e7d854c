"""What "Use via API" and MCP clients are told."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client

from tests.helpers import call
from tokenglass.ui.api import ENDPOINTS


@pytest.mark.parametrize("name", ENDPOINTS)
def test_every_field_has_a_description(name):
    assert ENDPOINTS[name].description
    fields = ENDPOINTS[name].json_schema()["properties"]
    assert [field for field, published in fields.items() if published["description"].startswith("None")] == []


def test_the_published_defaults_are_the_real_ones():
    fields = ENDPOINTS["rollouts"].json_schema()["properties"]
    defaults = {name: published["default"] for name, published in fields.items()}
    assert call("rollouts", **defaults | {"prefix": "Hi"})["rollouts"] == call("rollouts", prefix="Hi")["rollouts"]
    assert (
        "For ppo: Whiten. Default: false." in ENDPOINTS["train"].json_schema()["properties"]["normalize"]["description"]
    )


def test_view_api_lists_the_fields(tiny_server):
    told = tiny_server.client.view_api(print_info=False, return_format="str")
    assert "group_size: int (Group size. Default: 5.)" in told
    assert all(f'api_name="/{name}"' in told for name in ENDPOINTS)


def test_an_mcp_client_finds_and_calls_each_tool_by_its_name(tiny_server):
    async def visit():
        async with (
            streamable_http_client(f"{tiny_server.url}gradio_api/mcp/") as (reads, writes, _),
            ClientSession(reads, writes) as session,
        ):
            await session.initialize()
            asked = {"text": "Hi", "temperature": 0, "max_new_tokens": 3}
            calls = ("chat", asked), ("prepare", {"text": " "})
            return await session.list_tools(), [
                await session.call_tool(name, {"request": body}) for name, body in calls
            ]

    with ThreadPoolExecutor(1) as pool:  # Playwright keeps an event loop on this thread
        listed, (reply, refusal) = pool.submit(asyncio.run, visit()).result()
    tools = {tool.name: tool for tool in listed.tools}
    assert set(tools) == set(ENDPOINTS)
    assert tools["chat"].inputSchema["properties"]["request"]["properties"]["temperature"]["default"] == 0.7
    assert not reply.isError
    assert "length" in json.dumps(reply.content[0].text)
    assert (refusal.isError, "the prompt is empty" in refusal.content[0].text) == (True, True)
