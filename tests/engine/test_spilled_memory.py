import tracemalloc

from tests.engine.rig import Cluster
from tests.support.wait import in_loop

KEYS, ROUNDS = 1000, 20


@in_loop
async def test_memory_is_flat_while_a_backlog_trickles_in_behind_many_parked_keys(tmp_path):
    cluster = Cluster(tmp_path)
    for n in range(KEYS * (3 + ROUNDS)):
        cluster.produce({"n": n}, key=b"%d" % (n % KEYS))
    worker = await cluster.start(0)
    worker.fetch(0, KEYS)
    while job := worker.draw():
        worker.stage.failures.failed(job, ValueError("bad"), hopeless=True)

    def held_after(rounds):
        for _ in range(rounds):
            worker.fetch(0, KEYS)
            worker.stage.lanes.spill(list(worker.stage.failures.parked))
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before, after = held_after(2), held_after(ROUNDS)
    finally:
        tracemalloc.stop()
    assert worker.stage.lanes.size == KEYS
    assert (after - before) / (KEYS * ROUNDS) < 5

    worker.retry_now()
    ran = await worker.run()
    assert sorted(ran, key=lambda offset: offset % KEYS) == [
        offset for key in range(KEYS) for offset in range(key, len(cluster.logs[0]), KEYS)
    ]
    assert worker.engine.spill.rows == 0
    cluster.close()
