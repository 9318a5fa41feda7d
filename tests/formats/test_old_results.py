"""Release 0.2 did not note which code made a cached result, so no function is served one."""

import pytest

from tests.formats import fixtures, release_0_2


@pytest.fixture(params=["store", "export"])
async def shop(request, kind, location, make):
    if request.param == "store":
        await fixtures.load_0_2(kind, location, request)
    else:
        async with make() as mem:
            await fixtures.load_export("export-0.2.jsonl.xz", mem)
    return make().namespace(*release_0_2.SHOP)


async def test_an_old_result_is_computed_again_while_a_value_set_by_hand_is_served(shop):
    @shop.cached(key="priced:{item}")
    async def price(item):
        return "new code"

    assert await shop.get("priced:tea") == "old code"
    assert (await price("tea"), await price("cake")) == ("new code", "set by hand")
    assert await shop.get("priced:tea") == "new code"
