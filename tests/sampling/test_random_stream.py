import jax
import numpy as np

from carvejax.sampling.random_stream import RandomStream


def test_permutations_of_traced_lengths_equal_those_of_numpy(x64):
    @jax.jit
    def draw_permutations(first_length, second_length):
        stream = RandomStream(7)
        return stream.draw_permutation(first_length, 300), stream.draw_permutation(second_length, 300)

    for lengths in [(1, 2), (300, 300), (257, 129), (64, 65), (0, 17)]:
        generator = np.random.default_rng(7)
        for length, permutation in zip(lengths, draw_permutations(*lengths), strict=True):
            assert permutation[:length].tolist() == generator.permutation(length).tolist()
