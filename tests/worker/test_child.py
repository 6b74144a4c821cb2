import io
import pickle

from probe_matrix.worker.child import JobEncoder


def test_every_job_arrives_as_it_was_sent_and_shared_parts_are_sent_once_in_a_series():
    shared = tuple(range(500))
    jobs = [(number, shared, [str(number)]) for number in range(450)]
    sent = list(map(JobEncoder().encode, jobs))
    stream = io.BytesIO(b"".join(sent))
    received = []
    for _ in range(2):
        received += iter(pickle.Unpickler(stream).load, None)
    last = pickle.Unpickler(stream)
    received += [last.load() for _ in range(50)]
    assert received == jobs
    assert [number for number, data in enumerate(sent) if len(data) > 500] == [0, 200, 400]
