"""How often tests at 5% reject labels that mean nothing.

Usage: python permuted_labels.py [PERMUTATIONS]
"""

import sys
import warnings

import numpy as np

import cytweedie as tw

permutations = int(sys.argv[1]) if len(sys.argv) > 1 else 2000
warnings.simplefilter("ignore", tw.TweedieWarning)  # a level may be left with only zeros
rng = np.random.default_rng(0)
rejections = {}
for sizes, zeros in [((20, 20), 0.6), ((50, 50, 50, 50), 0.8), ((60, 140), 0.7)]:
    labels = np.repeat(list("abcd")[: len(sizes)], sizes)
    p_values = []
    for _ in range(permutations):
        # Lognormal amounts are more skewed than any Tweedie's.
        y = rng.lognormal(0, 1.5, len(labels)) * (np.arange(len(labels)) >= zeros * len(labels))
        model = tw.GLM({"label": rng.permutation(labels)}, y)
        tests = model.term_tests(1.6), model.fit(1.6).term_tests()
        p_values.append([test["p_value"][0] for test in tests])
    score, wald = rejections[sizes] = (np.array(p_values) < 0.05).mean(axis=0)
    print(f"groups of {sizes}, {zeros:.0%} zeros: score {score:.1%}, Wald {wald:.1%}")
