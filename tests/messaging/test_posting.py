"""`World.post` accepts messages from any thread, and delivers them at the start of the next frame."""

import threading
from concurrent.futures import ThreadPoolExecutor

from message_recorder import MessageRecorder

from fsmcore import World


def test_posted_messages_are_delivered_in_order_before_clock_advances():
    world, times = World(), []
    recorder = world.add(MessageRecorder(lambda msg: times.append((world.time, msg.time))))
    world.update(1)
    world.send(recorder, "due", delay=0.5)
    assert world.post(recorder, "first", 3) is None
    world.post(recorder.id, "second")
    assert (recorder.messages, world.pending) == ([], 1)
    world.update(1)
    assert (recorder.messages[0].data, recorder.messages[0].sender) == (3, None)
    assert (recorder.drain_kinds(), times) == (["first", "second", "due"], [(1, 1), (1, 1), (1.5, 1.5)])


def test_message_posted_during_frame_is_delivered_next_frame():
    world = World()
    recorder = world.add(MessageRecorder(lambda msg: world.post(recorder, msg.kind + 1)))
    world.post(recorder, 0)
    for frame in range(3):
        world.update(1)
        assert recorder.drain_kinds() == [frame]


def test_posts_from_threads_are_delivered_once_in_order_on_update_thread():
    world, thread_ids = World(), set()
    recorder = world.add(MessageRecorder(lambda msg: thread_ids.add(threading.get_ident())))

    def post_messages(producer_id):
        for number in range(1000):
            world.post(recorder, producer_id, number)

    with ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(post_messages, producer_id) for producer_id in range(3)]
        while not all(future.done() for future in futures):
            world.update(0.001)
    world.update(0.001)
    for producer_id in range(3):
        assert [msg.data for msg in recorder.messages if msg.kind == producer_id] == list(range(1000))
    assert thread_ids == {threading.get_ident()}


def test_thread_can_post_while_hook_is_running():
    def post_from_thread(msg):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(world.post, recorder, "from the thread").result()

    world = World()
    recorder = world.add(MessageRecorder(post_from_thread))
    world.send(recorder, "due", delay=1)
    world.update(1)
    world.update(1)
    assert recorder.drain_kinds() == ["due", "from the thread"]
