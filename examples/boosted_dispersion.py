"""Boost the mean and the dispersion together in LightGBM, and choose p on held-out rows."""

import lightgbm as lgb
import numpy as np

import cytweedie as tw


def boost(train, held_out, p, **params):
    """From two sets of (X, y, weights): a function from X to (mu, phi), and the held-out loss."""
    _, y, weights = train
    mean = np.average(y, weights=weights)
    start = np.array([mean, tw.fit_dispersion(y, mean, p, weights=weights, resolution=0).phi])

    def law(raw, data):
        mu, phi = (start * np.exp(raw)).T
        weights = data.get_weight()
        return data.get_label(), mu, phi if weights is None else phi / weights, p

    def objective(raw, data):
        _, gradient, hessian = tw.logpdf_derivatives(*law(raw, data))
        # A row's curvature in log phi can be negative, which LightGBM cannot use.
        return -gradient[:, :2], np.abs(hessian[:, [0, 1], [0, 1]])

    def metric(raw, data):
        return "nll", -tw.loglik(*law(raw, data)) / len(raw), False

    train, held_out = (lgb.Dataset(X, y, weight=weights) for X, y, weights in (train, held_out))
    # Two "classes" give two trees a round: one for log mu, and one for log phi.
    params |= {"objective": objective, "num_class": 2, "metric": "None", "max_delta_step": 1}
    stop = lgb.early_stopping(10, verbose=False)
    model = lgb.train(params, train, 1000, [held_out], feval=metric, callbacks=[stop])
    return lambda X: (start * np.exp(model.predict(X))).T, model.best_score["valid_0"]["nll"]


rng = np.random.default_rng(0)
X, exposure = rng.uniform(-1, 1, (12_000, 3)), rng.uniform(0.2, 1, 12_000)
true_mu, true_phi = 100 * np.exp(np.sin(3 * X[:, 0])), 20 * np.exp(X[:, 1])
y = tw.rvs(true_mu, true_phi / exposure, 1.5, rng=rng)
train, held_out = (
    (X[rows], y[rows], exposure[rows]) for rows in np.split(np.arange(12_000), [9000])
)

options = {
    "num_leaves": 4,
    "min_data_in_leaf": 200,
    "learning_rate": 0.2,
    "num_threads": 1,
    "verbose": -1,
}
fits = {p: boost(train, held_out, p, **options) for p in (1.4, 1.5, 1.6)}
p = min(fits, key=lambda p: fits[p][1])
mu, phi = fits[p][0](X)
print(f"p = {p}; phi runs from {phi.min():.0f} to {phi.max():.0f}")
