"""The list of pages that a GPU decodes from."""

import jax
import numpy as np
import pytest

from jaxreflect.engine import paged_attention
from jaxreflect.model.execution import Execution
from jaxreflect.model.views import Window
from tests.helpers import assert_trees_close


def tables_of(counts, length):
    """Each slot has so many pages of its own, numbered from 1."""
    used = np.arange(length) < np.asarray(counts)[:, None]
    return np.where(used, used.cumsum().reshape(used.shape), -1).astype(np.int32)


@pytest.mark.parametrize("page", [16, 32, 128])
@pytest.mark.parametrize("counts", [(1, 1, 1, 1), (5, 5, 5, 5), (9, 0, 1, 4), (9, 9, 9, 9)])
def test_a_list_with_no_room_to_spare_has_every_page_once(page, counts):
    tables = tables_of(counts, 9)
    [reads] = paged_attention.list_reads("fused", tables[None], page, sum(counts))
    real = reads.starts < 9 * page
    slots = np.broadcast_to(reads.readers, real.shape)[real]
    assert reads.pages[real].tolist() == list(range(1, sum(counts) + 1))
    np.testing.assert_array_equal(tables[slots, reads.starts[real] // page], reads.pages[real])


@pytest.mark.parametrize("reach", [40, 1000])
def test_a_slot_with_several_entries_gets_plain_attention(reach):
    rng, tables, positions = np.random.default_rng(0), tables_of((9, 1, 5), 9), np.array([270, 0, 128])
    pool, queries = rng.normal(size=(16, 32, 4, 8)).astype("f4"), rng.normal(size=(3, 6, 8)).astype("f4")
    lists = jax.tree.map(lambda array: array[0], paged_attention.list_reads("fused", tables[None], 32, 20))
    attend = jax.jit(paged_attention.attend, static_argnums=0)
    mixed = attend(Execution(decode_attention="fused"), queries, pool, 0, positions, tables, lists, Window(reach, True))
    for query, table, position, actual in zip(queries, tables, positions, np.asarray(mixed), strict=True):
        rows = pool[table].reshape(-1, 2, 2, 8)[: position + 1][-reach:]
        keys, values = np.repeat(rows, 3, 1).transpose(2, 1, 0, 3)
        weights = np.exp(np.einsum("he,hse->hs", query, keys))
        assert_trees_close(actual, np.einsum("hs,hse->he", weights / weights.sum(1, keepdims=True), values), 1e-5)
