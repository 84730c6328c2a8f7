"""Images that a model cannot take are left out of the history."""

from dataclasses import replace

from ipy_agent.core.messages import Image, Prompt
from tests.providers.helpers import png
from tests.support.model_server import fails, says


def test_a_model_without_vision_gets_a_line(server, chat_with):
    server.script(says("ok"))
    chat_with("groq").send(Prompt("See", images=(png(),)))
    assert server.requests[0].prompts == ["[An image is left out here: this model cannot see images.]", "See"]
    assert not server.requests[0].images


def test_an_image_that_is_refused_is_left_out_from_then_on(server, chat_with):
    server.script(fails(500, "image input is not supported"), says("ok"), says("ok"))
    chat = chat_with("compatible:any")
    chat.send(Prompt("See", images=(png(),)))
    chat.send("Again")
    assert [len(request.images) for request in server.requests] == [1, 0, 0]
    assert "did not take the images" in chat.screen.warnings[0]


def test_images_are_kept_within_the_limits(server, chat_with):
    server.script(says("ok"))
    plots = [png(2001 + number, 1) for number in range(25)]
    unfit = [png(8001, 1), Image("image/svg+xml", "PHN2Zy8+"), replace(png(), base64="A" * (5 * 2**20 + 4))]

    chat_with("anthropic").send(Prompt("See", images=(*plots, *unfit)))

    assert [image.base64 for image in server.requests[0].images] == [plot.base64 for plot in plots[10:]]
    assert server.requests[0].prompts[0].count("left out") == 13
