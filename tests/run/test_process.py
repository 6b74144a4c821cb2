import os
import select

from probe_matrix.run.process import _through_a_socket


def test_the_relay_for_windows_can_be_waited_for_and_passes_on_the_end():
    reading, writing = os.pipe()
    with _through_a_socket(reading) as stream:
        assert stream.read(100) is None
        os.write(writing, b"answer\n")
        os.close(writing)
        for expected in b"answer\n", b"":
            select.select([stream], [], [], 60)
            assert stream.read(100) == expected
