import re

import pytest

from ipy_agent import AgentError
from ipy_agent.providers.local_download import model_file
from tests.providers.helpers import Screen


@pytest.fixture(scope="session")
def local_weights():
    """The default model's file. Only a hub that does not offer it, or a full disk, is a reason to skip."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IPY_AGENT_DOWNLOAD", "yes")
        try:
            return model_file("", Screen())
        except AgentError as error:
            if re.search("Could not look up|is not on the hub|is gated|Make room", str(error)):
                pytest.skip(f"the local model cannot be had here: {error}")
            raise
