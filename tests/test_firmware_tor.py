"""Our tor in a QEMU guest that boots the real ROM. The scenes share one machine, in order."""

import pytest
from harness import guest, story

pytestmark = pytest.mark.skipif(not guest.is_built(), reason="run: make firmware-tests")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with story.Site(tmp_path_factory.mktemp("site")) as made:
        yield made


@pytest.mark.parametrize("scene", story.SCENES, ids=lambda scene: scene.__name__)
def test_scene(site, scene):
    print(scene(site))
