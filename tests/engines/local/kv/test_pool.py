from outrider.engines.local.kv.pool import BlockPool, Budget


def pool_of(budget, block_bytes, log):
    pool = BlockPool(
        budget, budget.size // block_bytes, block_bytes, lambda block: log.append(("gave", block))
    )
    pool.on_evict = lambda block: log.append(("evicted", block))
    return pool


def test_the_block_that_was_let_go_longest_ago_is_evicted_first():
    pool = pool_of(Budget(3), 1, log := [])
    blocks = [pool.take() for _ in range(3)]
    for block in blocks:
        pool.release(block, cached=True)
    pool.hold(0)
    pool.release(0, cached=True)
    assert [pool.take() for _ in range(3)] == [1, 2, 0]
    assert log == [("evicted", 1), ("evicted", 2), ("evicted", 0)]
    assert not pool.has_room(1)


def test_a_shared_block_stays_until_its_last_holder_lets_go():
    pool = pool_of(Budget(1), 1, [])
    pool.hold(block := pool.take())
    pool.release(block, cached=False)
    assert pool.used == 1
    pool.release(block, cached=False)
    assert pool.used == 0


def test_a_pool_borrows_spare_memory_before_it_evicts_anything():
    budget = Budget(6)
    small, large = pool_of(budget, 2, log := []), pool_of(budget, 4, [])
    for block, cached in zip([small.take() for _ in range(3)], [True, False, False], strict=True):
        small.release(block, cached=cached)
    large.take()
    assert log == [("gave", 2), ("gave", 1)]
    assert budget.resident == 6


def test_a_new_request_does_not_pass_an_older_one_that_waits_in_another_pool():
    budget = Budget(4)
    first, second = pool_of(budget, 1, []), pool_of(budget, 1, [])
    second.take()
    assert not first.claim(4, arrival=(False, 1))
    assert not second.claim(1, arrival=(False, 2))
    first.drop_claim()
    assert second.claim(1, arrival=(False, 2))


def test_it_does_pass_one_that_waits_only_for_its_own_pool():
    budget = Budget(10)
    first, second = pool_of(budget, 1, []), pool_of(budget, 1, [])
    for _ in range(6):
        first.take()
    assert not first.claim(6, arrival=(False, 1))
    assert second.claim(4, arrival=(False, 2))
