"""A plan has every kind, and overlaps only what the promises allow."""

import random
import unittest
from collections import Counter

from plan import KINDS, choose, fitting_kinds

SERVICES = ["gateway-1", "worker-1", "worker-2"]
ALL = fitting_kinds(brokers=3, has_postgres=True)


class Plans(unittest.TestCase):
    def setUp(self) -> None:
        self.episodes = choose(100 * len(ALL), ALL, SERVICES, overlap=1, chance=random.Random(1))
        self.pairs = [episode for episode in self.episodes if len(episode) > 1]
        self.assertTrue(self.pairs)

    def test_every_kind_comes_equally_often(self) -> None:
        counts = Counter(fault.kind for episode in self.episodes for fault in episode)
        self.assertEqual(counts, dict.fromkeys(ALL, 100))

    def test_a_pair_never_hits_the_brokers_or_one_process_twice(self) -> None:
        for first, second in self.pairs:
            self.assertNotEqual({KINDS[first.kind].part, KINDS[second.kind].part}, {"broker"})
            self.assertNotEqual(first.target, second.target)

    def test_the_second_of_a_pair_falls_within_the_first(self) -> None:
        for first, second in self.pairs:
            self.assertLessEqual(second.delay + second.seconds, first.seconds)

    def test_a_lone_broker_keeps_its_disk(self) -> None:
        self.assertNotIn("lose-disk", fitting_kinds(brokers=1, has_postgres=True))
